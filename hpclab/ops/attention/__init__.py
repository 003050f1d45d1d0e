"""Attention: the operators of lesson 05."""

from hpclab.ops.attention.append import rope_and_cache
from hpclab.ops.attention.decode import decode_attention
from hpclab.ops.attention.scaled_dot_product import scaled_dot_product_attention
from hpclab.ops.attention.varlen import varlen_attention

__all__ = [
    "decode_attention",
    "rope_and_cache",
    "scaled_dot_product_attention",
    "varlen_attention",
]
