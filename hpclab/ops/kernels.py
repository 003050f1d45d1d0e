"""The library's kernels. They live in the lessons, so there is one copy of each."""

import functools
from pathlib import Path

import torch

from hpclab.runtime import Kernel, Module

_PACKAGE = Path(__file__).resolve().parents[1]

# A wheel holds the lessons inside the package; a checkout has them beside it.
LESSONS = _PACKAGE / "lessons" if (_PACKAGE / "lessons").is_dir() else _PACKAGE.parent / "lessons"

C_TYPES = {
    torch.float32: "float",
    torch.float16: "half",
    torch.bfloat16: "__nv_bfloat16",
    torch.float8_e4m3fn: "__nv_fp8_e4m3",
    torch.float8_e5m2: "__nv_fp8_e5m2",
    torch.bool: "bool",
    torch.int8: "signed char",
    torch.uint8: "unsigned char",
    torch.int32: "int",
    torch.int64: "long long",
}

TemplateArgument = torch.dtype | bool | int | str


@functools.cache
def module(file: str) -> Module:
    """The module of a file such as `01_elementwise/kernels/transpose/final.cu`."""
    return Module(path=LESSONS / file)


@functools.cache
def kernel(source: str | Module, name: str, *template: TemplateArgument) -> Kernel:
    """The kernel `name<template...>` of a lesson's file. Its first launch compiles it."""
    if template:
        name = instance(name, *template)
    return Kernel(module(source) if isinstance(source, str) else source, name)


def instance(name: str, *template: TemplateArgument) -> str:
    """C++ for a template's instance: `instance("Pack", torch.float32, 4)` is `Pack<float, 4>`."""

    def spell(argument: TemplateArgument) -> str:
        if isinstance(argument, torch.dtype):
            return C_TYPES[argument]
        return str(argument).lower() if isinstance(argument, bool) else str(argument)

    return f"{name}<{', '.join(map(spell, template))}>"
