"""How the CUDA reference takes a declaration out of source."""

import pytest

pytest.importorskip("mkdocs")

from site_src.hooks.cuda_reference import without_bodies


@pytest.mark.parametrize(
    ("code", "declaration"),
    [
        ('__device__ void f() { asm("{ .reg }}"); /* } */ }', "__device__ void f();"),
        (
            "__device__ void f(Part p = {}) const { if (1) {} }",
            "__device__ void f(Part p = {}) const;",
        ),
        ("__device__ int operator[](int i) { return '}'; }", "__device__ int operator[](int i);"),
        (
            "struct S {\n  __device__ S(int a)\n    : a(a), b(0) {}\n};",
            "struct S {\n  __device__ S(int a);\n};",
        ),
        ("// a __device__ f(x)\nstruct alignas(8) S { int a = {}; };",) * 2,
        (
            "template <int N = 1> __global__ void k(int* a) {}",
            "template <int N = 1> __global__ void k(int* a);",
        ),
    ],
)
def test_only_the_bodies_of_functions_go(code, declaration):
    assert without_bodies(code) == declaration
