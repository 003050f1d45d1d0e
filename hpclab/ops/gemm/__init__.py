"""Matrix products: the operators of lessons 03 and 07."""

from hpclab.ops.gemm.addmm import addmm
from hpclab.ops.gemm.bmm import bmm
from hpclab.ops.gemm.grouped_mm import grouped_mm
from hpclab.ops.gemm.linear import linear
from hpclab.ops.gemm.linear_cross_entropy import linear_cross_entropy
from hpclab.ops.gemm.matmul import matmul
from hpclab.ops.gemm.rms_norm_linear import rms_norm_linear
from hpclab.ops.gemm.scaled_mm import scaled_mm
from hpclab.ops.indexing.experts import moe_gate, moe_permute, moe_unpermute

__all__ = [
    "addmm",
    "bmm",
    "grouped_mm",
    "linear",
    "linear_cross_entropy",
    "matmul",
    "moe_gate",
    "moe_permute",
    "moe_unpermute",
    "rms_norm_linear",
    "scaled_mm",
]
