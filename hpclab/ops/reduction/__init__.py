"""Lesson 02: operators that combine many elements into few."""

from hpclab.ops.indexing.gather import scatter_add
from hpclab.ops.reduction.batch_norm import batch_norm
from hpclab.ops.reduction.cross_entropy import cross_entropy
from hpclab.ops.reduction.cumsum import cumsum
from hpclab.ops.reduction.extremes import amax, amin, argmax, argmin
from hpclab.ops.reduction.group_norm import group_norm
from hpclab.ops.reduction.layer_norm import add_rms_norm, layer_norm, rms_norm
from hpclab.ops.reduction.logsumexp import logsumexp
from hpclab.ops.reduction.sample import sample
from hpclab.ops.reduction.softmax import log_softmax, softmax
from hpclab.ops.reduction.sum import mean, sum
from hpclab.ops.reduction.topk import topk
from hpclab.ops.reduction.var import var

__all__ = [
    "add_rms_norm",
    "amax",
    "amin",
    "argmax",
    "argmin",
    "batch_norm",
    "cross_entropy",
    "cumsum",
    "group_norm",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "mean",
    "rms_norm",
    "sample",
    "scatter_add",
    "softmax",
    "sum",
    "topk",
    "var",
]
