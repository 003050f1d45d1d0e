"""Lesson 06's ladders and studies, in the order of the notebook."""

from hpclab.course import Ladder, Study

LADDERS: list[Ladder] = []
STUDIES: list[Study] = []
