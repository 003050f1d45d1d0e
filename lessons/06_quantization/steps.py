"""Lesson 06's ladders and studies, in the order of the notebook."""

from hpclab.course import Ladder, Study

from .ladders.w8a8 import W8A8

LADDERS: list[Ladder] = [
    W8A8,
]
STUDIES: list[Study] = []
