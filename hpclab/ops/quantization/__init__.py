"""Fewer bits: the operators of lesson 06."""

__all__: list[str] = []
