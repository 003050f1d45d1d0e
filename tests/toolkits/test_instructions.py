"""Each kernel that is named after a hardware feature has that instruction in its machine code."""

import re
from pathlib import Path

import pytest

import hpclab
from hpclab.ops.kernels import LESSONS
from tests.toolkits import inventory

pytestmark = pytest.mark.slow

# How each feature is spelled in an H100's SASS.
FEATURES = {
    "fma": r"FFMA",
    "shared": r"LDS\b",
    "vector_load": r"LDG\.E\S*\.128",
    "vector_shared": r"LDS\.128",
    "vector_store": r"STG\.E\S*\.128",
    "shuffle": r"SHFL",
    "mma": r"HMMA",
    "dp4a": r"IDP\.4A",
    "int8_mma": r"IMMA",
    "ldmatrix": r"LDSM",
    "stmatrix": r"STSM",
    "cp_async": r"LDGSTS",
    "tma_load": r"UTMALDG",
    "tma_store": r"UTMASTG",
    "tma_add": r"UTMAREDG",
    "bulk_add": r"UBLKRED",
    "vector_atomic": r"REDG\S*\.F32x4",
    "im2col": r"UTMALDG\S*\.IM2COL",
    "multicast": r"UTMALDG\S*\.MULTICAST",
    "mbarrier": r"SYNCS\.PHASECHK",
    "cluster_barrier": r"UCGABAR_WAIT",
    "st_async": r"STAS",
    "gpu_fence": r"MEMBAR\.ALL\.GPU",
    "wgmma": r"HGMMA",
    "fp8_wgmma": r"QGMMA",
    "int8_wgmma": r"IGMMA",
    "overlap": r"WARPGROUP\.DEPBAR\.LE gsb0, 0x1",  # gone if ptxas serializes the wgmmas
    "named_arrive": r"BAR\.ARV",
    "setmaxnreg": r"USETMAXREG",
    "wait_for_previous": r"ACQBULK",
    "let_next_start": r"PREEXIT",
}

# What each file must have, and after a minus what it must not have, such as a later step's idea.
TABLE = {
    "03_gemm": {
        "sgemm/1a_naive.cu": "fma -shared",
        "sgemm/1b_swapped.cu": "fma -shared",
        "sgemm/2_shared_tiles.cu": "fma shared",
        "sgemm/3_register_tiles.cu": "fma shared -vector_load",
        "sgemm/4a_vectors.cu": "fma vector_load vector_shared vector_store",
        "sgemm/4b_warp_tiles.cu": "fma vector_load vector_shared vector_store",
        "sgemm/4c_double_buffer.cu": "fma vector_load vector_shared vector_store",
        "sgemm/4d_register_banks.cu": "fma vector_load vector_shared",
        "sgemm/final.cu": "fma vector_load vector_shared vector_store -mma",
        "tensor/5_wmma.cu": "mma -cp_async",
        "tensor/6a_mma.cu": "mma ldmatrix -cp_async",
        "tensor/6b_swizzle.cu": "mma ldmatrix -cp_async",
        "tensor/7a_pipeline.cu": "mma ldmatrix cp_async -vector_load",
        "tensor/7b_order.cu": "mma ldmatrix cp_async -vector_store",
        "tensor/7c_epilogue.cu": "mma ldmatrix cp_async vector_store",
        "tensor/final.cu": "mma ldmatrix cp_async vector_store -wgmma",
        "tensor/ceiling.cu": "mma",
        "gemv/1_thread_a_row.cu": "fma -shuffle",
        "gemv/2_warp_a_row.cu": "shuffle -vector_load",
        "gemv/3_packs.cu": "shuffle vector_load",
        "gemv/final.cu": "shuffle vector_load",
        "gemv/columns.cu": "vector_load",
        "gemv/normed.cu": "shuffle vector_load",
        "split_k.cu": "wait_for_previous",
    },
    "06_quantization": {
        "quantize/1_block_a_row.cu": "-vector_load",
        "quantize/2_registers.cu": "vector_load",
        "w8a8/1_dp4a.cu": "dp4a -int8_mma",
        "w8a8/2_tensor_cores.cu": "int8_mma ldmatrix cp_async -dp4a",
        "w8a8/3_epilogue.cu": "int8_mma ldmatrix cp_async",
        "w8a8/final.cu": "int8_mma ldmatrix cp_async -int8_wgmma",
        "w4a16/3_bit_tricks.cu": "fma -mma",
        "w4a16/4_fragments.cu": "mma -cp_async",
        "w4a16/5b_pipeline.cu": "mma cp_async",
        "w4a16/final.cu": "mma cp_async wait_for_previous",
    },
    "07_cuda13": {
        "tma/1_threads.cu": "ldmatrix stmatrix vector_load vector_store -tma_load",
        "tma/2_load.cu": "tma_load mbarrier vector_store -vector_load -tma_store",
        "tma/3_store.cu": "tma_load tma_store -vector_load -vector_store",
        "tma/4_swizzle.cu": "tma_load tma_store ldmatrix stmatrix",
        "tma/dump_box.cu": "tma_load mbarrier",
        "cluster/1_read_twice.cu": "vector_load -cluster_barrier",
        "cluster/2_cluster.cu": "cluster_barrier gpu_fence -st_async",
        "cluster/3_push.cu": "cluster_barrier gpu_fence -st_async",
        "cluster/4_mbarrier.cu": "cluster_barrier st_async mbarrier -gpu_fence",
        "cluster/final.cu": "cluster_barrier st_async mbarrier -gpu_fence",
        "cluster/norm.cu": "cluster_barrier st_async mbarrier -gpu_fence",
        "cluster/norm_backward.cu": "cluster_barrier st_async mbarrier -gpu_fence",
        "cluster/in_place.cu": "cluster_barrier st_async mbarrier -gpu_fence",
        "gemm/1_wgmma.cu": "wgmma tma_load mbarrier -mma -ldmatrix",
        "gemm/2_larger_tile.cu": "wgmma tma_load mbarrier",
        "gemm/3_producer.cu": "wgmma tma_load mbarrier -setmaxnreg",
        "gemm/4_wide_tile.cu": "wgmma setmaxnreg",
        "gemm/5_persistent.cu": "wgmma setmaxnreg -multicast",
        "gemm/6_multicast.cu": "wgmma multicast cluster_barrier -stmatrix -tma_store",
        "gemm/7_overlapped_store.cu": "wgmma multicast stmatrix tma_store",
        "gemm/timeline.cu": "wgmma multicast stmatrix tma_store",
        "gemm/final.cu": "wgmma setmaxnreg multicast stmatrix tma_store wait_for_previous -mma",
        "gemm/accumulate.cu": "wgmma tma_add -mma",
        "attention/1_wgmma.cu": "wgmma tma_load mbarrier -mma -ldmatrix -setmaxnreg",
        "attention/2_producer.cu": "wgmma tma_load setmaxnreg -overlap -named_arrive",
        "attention/3_overlap.cu": "wgmma overlap -named_arrive",
        "attention/4_turns.cu": "wgmma overlap named_arrive",
        "attention/5_persistent.cu": "wgmma overlap named_arrive -tma_store",
        "attention/6_guess.cu": "wgmma named_arrive -overlap -tma_store",
        "attention/timeline.cu": "wgmma overlap named_arrive",
        "attention/final.cu": "wgmma overlap named_arrive ldmatrix stmatrix tma_store -mma",
        "attention/prepare.cu": "let_next_start",
        "attention_backward/1_wgmma.cu": "wgmma tma_load stmatrix vector_atomic -mma -setmaxnreg",
        "attention_backward/2_drift.cu": "wgmma setmaxnreg vector_atomic -bulk_add",
        "attention_backward/3_bulk_add.cu": "wgmma setmaxnreg bulk_add -vector_atomic",
        "attention_backward/final.cu": "wgmma tma_load setmaxnreg stmatrix vector_atomic -mma",
        "attention_backward/around.cu": "vector_load vector_store",
        "convolution/1_windows.cu": "wgmma im2col stmatrix tma_store",
        "convolution/2_patches.cu": "wgmma tma_load stmatrix tma_store -im2col",
        "convolution/3_swapped.cu": "wgmma tma_load stmatrix tma_store -im2col",
        "convolution/final.cu": "wgmma named_arrive ldmatrix stmatrix tma_store -im2col -mma",
        "convolution/windows.cu": "wgmma im2col multicast ldmatrix tma_store -mma",
        "convolution/weight_gradient.cu": "wgmma im2col -mma",
        "convolution/patch_gradient.cu": "wgmma tma_load -im2col -mma",
        "fp8/1_fast.cu": "fp8_wgmma tma_load -wgmma",
        "fp8/2_promoted.cu": "fp8_wgmma tma_load -wgmma",
        "fp8/final.cu": "fp8_wgmma tma_load -wgmma -mma",
        "int8/1_integers.cu": "int8_wgmma tma_load -wgmma",
        "int8/2_backlog.cu": "int8_wgmma tma_load overlap vector_store -wgmma",
        "int8/final.cu": "int8_wgmma tma_load overlap -wgmma -mma",
        "grouped/final.cu": "wgmma tma_load tma_store -mma",
        "portable/grouped.cu": "mma ldmatrix -wgmma",
        "portable/grouped_f32.cu": "fma -mma",
        "portable/scaled.cu": "mma ldmatrix -fp8_wgmma",
        "launch/1_plain.cu": "-wait_for_previous -let_next_start",
        "launch/2_overlapped.cu": "wait_for_previous let_next_start",
    },
}
# The lessons in which every file is about an instruction, but for these.
WITHOUT_A_FEATURE = {"03_gemm": (), "07_cuda13": {"launch/hold.cu"}}

ROWS = [(lesson, *row) for lesson, rows in TABLE.items() for row in rows.items()]


def kernels_of(path):
    """Those that the course and the library launch on an H100 or an A100, the timed ones first."""
    uses = [*inventory.uses_on("sm_90"), *inventory.uses_on("sm_80")]
    uses = [use for use in uses if Path(use.kernel.source.name) == path]
    return [use.kernel for use in sorted(uses, key=lambda use: not use.timed)]


def features_of(kernel):
    with hpclab.target("sm_90"):
        sass = kernel.sass()
    return {name for name, pattern in FEATURES.items() if re.search(rf"\b{pattern}", sass)}


@pytest.mark.parametrize(("lesson", "file", "row"), ROWS, ids=[f"{a[:2]}/{b}" for a, b, _ in ROWS])
def test_the_feature_is_in_the_machine_code(lesson, file, row):
    """A template has a feature in some instances only, so they are read until all are found."""
    missing = {word for word in row.split() if not word.startswith("-")}
    unwanted = {word[1:] for word in row.split() if word.startswith("-")}
    assert missing | unwanted <= set(FEATURES)
    kernels = kernels_of(LESSONS / lesson / "kernels" / file)
    assert kernels, "nothing launches a kernel of this file"
    for kernel in kernels:
        found = features_of(kernel)
        assert not found & unwanted, kernel.name
        missing -= found
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize("lesson", WITHOUT_A_FEATURE)
def test_every_file_has_a_row(lesson):
    folder = LESSONS / lesson / "kernels"
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*.cu")}
    assert files == {*TABLE[lesson], *WITHOUT_A_FEATURE[lesson]}
