"""Lesson 06's ladders and studies, in the order of the notebook."""

from hpclab.course import Ladder, Study

from .ladders.w4a16 import BATCH_SIZES, LAYER_SIZES, W4A16
from .ladders.w8a8 import W8A8

LADDERS: list[Ladder] = [
    W8A8,
    W4A16,
]
STUDIES: list[Study] = [
    BATCH_SIZES,
    LAYER_SIZES,
]
