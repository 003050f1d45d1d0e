import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import hpclab
from hpclab.runtime import compiler, extras
from hpclab.runtime.toolkit import matching_headers

FILL = '#include "value.cuh"\n__global__ void fill(int* y) { *y = VALUE; }\n'


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCLAB_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "my kernels (é) 核"
    (folder / "deep").mkdir(parents=True)
    (folder / "fill.cu").write_text(FILL)
    (folder / "value.cuh").write_text('#include "deep/inner.cuh"\n')
    (folder / "deep" / "inner.cuh").write_text("#define VALUE 1\n")
    return folder / "fill.cu"


def filled(path, device="cpu"):
    y = torch.zeros(1, dtype=torch.int32, device=device)
    hpclab.Module(path=path).get_function("fill")(1, 1, (y,))
    return y.item()


def test_an_error_names_the_file_the_line_and_the_words(source):
    source.write_text("// a < b && c\n__global__ void fill(int* y) {\n  *y = missing;\n}\n")
    with pytest.raises(hpclab.CompileError) as caught:
        filled(source)
    assert (caught.value.file, caught.value.line) == (str(source), 3)
    assert f'{source}:3: error: identifier "missing" is undefined' in str(caught.value)
    assert "*y = missing;" in str(caught.value)


def test_an_error_in_a_header_names_the_header(source):
    (source.parent / "value.cuh").write_text("\nconstexpr int VALUE = ;\n")
    with pytest.raises(hpclab.CompileError) as caught:
        filled(source)
    assert (Path(caught.value.file).name, caught.value.line) == ("value.cuh", 2)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("__global__ void other() {}", "no kernel `fill`.*defines other"),
        ("", "no __global__ function"),
        ("__device__ void fill() {}", "no kernel `fill`"),
        ("__global__ void fill() {", 'expected a "}"\n<code>:1: note'),
        ("#include <nowhere.h>", "nowhere.h"),
        ("#include <stdio.h>", "Hint: NVRTC has no standard library"),
        ("__global__ void fill(float* x) { *x = -INFINITY; }", "Hint: .* Infinity is"),
        ("void fill() {}", "Hint: Mark a kernel with __global__"),
        ('__global__ void fill() { asm("frobnicate;"); }', "frobnicate"),
    ],
)
def test_other_faults_of_a_source(code, words):
    with pytest.raises(hpclab.CompileError, match=words):
        hpclab.Module(code=code).get_function("fill").resources()


def test_wrong_arguments_of_a_module(tmp_path):
    for arguments in {}, {"code": "", "path": "a.cu"}, {"code": b""}, {"code": "", "options": "-G"}:
        with pytest.raises(TypeError):
            hpclab.Module(**arguments)
    with pytest.raises(FileNotFoundError, match=r"absent\.cu"):
        hpclab.Module(path=tmp_path / "absent.cu")
    with pytest.raises(hpclab.CompileError, match="--frobnicate"):
        hpclab.Module(code=FILL, options=["--frobnicate"]).get_function("fill")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1251", "cp932"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_however_a_file_was_saved(source, device, encoding, newline):
    comment = "// ядро" if encoding == "cp1251" else "// 表"  # in cp932 it ends in a backslash
    source.write_bytes(f"{comment}\n{FILL}".replace("\n", newline).encode(encoding))
    assert filled(source, device) == 1


def test_the_cache_spares_the_compiler(source, monkeypatch):
    assert filled(source) == 1
    monkeypatch.setattr(compiler, "_run_nvrtc", None)
    assert filled(source) == 1


def test_the_cache_sees_a_nested_header_change(source, device):
    assert filled(source, device) == 1
    (source.parent / "deep" / "inner.cuh").write_text("#define VALUE 2\n")
    assert filled(source, device) == 2


def test_a_header_named_by_a_macro_is_never_cached(source):
    source.write_text(FILL.replace('#include "value.cuh"', '#define H "value.cuh"\n#include H'))
    assert filled(source) == 1
    (source.parent / "value.cuh").write_text("#define VALUE 2\n")
    assert filled(source) == 2


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:60] + bytes(40) + b[100:]]
)
def test_a_damaged_entry_is_rebuilt(source, cache, damage):
    filled(source)
    damaged = {entry: damage(entry.read_bytes()) for entry in cache.iterdir()}
    for entry, data in damaged.items():
        entry.write_bytes(data)
    assert filled(source) == 1
    assert damaged
    assert all(entry.read_bytes() != data for entry, data in damaged.items())


def test_a_cache_that_cannot_be_written(source, cache, device):
    cache.write_text("a file, where not even root can make a folder")
    assert filled(source, device) == 1


def test_eight_processes_on_an_empty_cache(source, cache, device):
    # They fork after the slow import, and so reach the compiler together.
    script = f"""
import multiprocessing, sys, torch, hpclab
def work(_):
    y = torch.zeros(1, dtype=torch.int32, device="{device}")
    hpclab.Module(path=sys.argv[1]).get_function("fill")(1, 1, (y,))
    return y.item()
print(multiprocessing.get_context("fork").Pool(8).map(work, range(8), chunksize=1))
"""
    command = [sys.executable, "-c", script, source]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ)
    assert done.stdout.strip() == str([1] * 8), done.stderr
    assert {entry.suffix for entry in cache.iterdir()} == {".zip"}


@pytest.mark.parametrize(
    ("library", "major", "expected"),
    [("cuda_nvrtc", 12, ["cuda_runtime", "cuda_nvcc"]), ("cu13", 13, ["cu13"])],
)
def test_headers_follow_the_loaded_compiler(tmp_path, library, major, expected):
    folders = [tmp_path / name / "include" for name in ("cuda_runtime", "cuda_nvcc", "cu13")]
    for folder in folders:
        folder.mkdir(parents=True)
    (folders[2] / "cuda_runtime_api.h").write_text("#define CUDART_VERSION  13000\n")
    found = matching_headers(tmp_path / library / "lib" / "libnvrtc.so", major, folders[::-1])
    assert [folder.parent.name for folder in found] == expected


def test_a_missing_package_names_the_command():
    with pytest.raises(ImportError, match=r"(?s)Drawing needs absent.*`course`.*pip install"):
        extras.require("absent.module", "Drawing", "course")
