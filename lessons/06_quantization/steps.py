"""Lesson 06's ladders and studies, in the order of the notebook."""

from hpclab.course import Ladder, Study

from .ladders.quantize import BY_ROW, BY_TENSOR, WITH_NORM, WITH_SWIGLU
from .ladders.schemes import TIMES
from .ladders.w4a16 import BATCH_SIZES, LAYER_SIZES, W4A16
from .ladders.w8a8 import W8A8

LADDERS: list[Ladder] = [
    BY_TENSOR,
    BY_ROW,
    WITH_NORM,
    WITH_SWIGLU,
    W8A8,
    W4A16,
]
STUDIES: list[Study] = [
    BATCH_SIZES,
    LAYER_SIZES,
    TIMES,
]
