"""A linear layer and cross entropy, a chunk of rows at a time, in one buffer of logits."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hpclab.ops.elementwise.arithmetic import ADD
from hpclab.ops.gemm.accumulate import accumulate
from hpclab.ops.gemm.batches import multiply_into, readable
from hpclab.ops.kernels import instance, kernel
from hpclab.ops.layout import NULL, ceil_div
from hpclab.ops.reduction import lines
from hpclab.ops.reduction.cross_entropy import SOURCE, THREADS, labels_struct, summary
from hpclab.ops.reduction.sum import sum_to

_IN_PLACE = "02_reduction/kernels/cross_entropy/in_place.cu"
_IN_PLACE_IN_CLUSTER = "07_cuda13/kernels/cluster/in_place.cu"
_ROUND_ROWS = 256  # a chunk is whole tiles of a product, and whole blocks of `losses`
_ROUND_COLUMNS = 64  # so that each row of the buffer starts a cache line, whatever the vocabulary
_SMALL_BUFFER = 1 << 25  # logits


def chunk_rows(rows: int, classes: int, features: int) -> int:
    """The rows of a chunk. There are two chunks or more, unless one tile holds every row.

    Each chunk reads and writes the weight's float32 gradient once more, so larger ones are faster.
    At twice `features` rows, 16-bit logits take as much memory as that gradient does anyway.
    """
    most = max(2 * features, _SMALL_BUFFER // max(classes, 1), _ROUND_ROWS)
    chunks = max(ceil_div(rows, most), 2)
    return max(ceil_div(rows, chunks * _ROUND_ROWS), 1) * _ROUND_ROWS


@dataclass(frozen=True)
class ChunkedLoss:
    """The loss of `input @ matrix.T + bias`, for an `input` of [rows, features]."""

    input: Tensor
    matrix: Tensor
    bias: Tensor | None
    target: Tensor
    weight: Tensor | None
    ignore_index: int
    smoothing: float

    @property
    def boost(self) -> float:
        """The factor on the logits' gradient, while the real one is not known.

        Most probabilities of a large vocabulary are denormal in float16. Without class weights no
        gradient passes 1, which leaves room to lift them.
        """
        return 2.0**15 if self.input.dtype is torch.float16 and self.weight is None else 1.0

    def run(
        self,
        loss: Tensor,
        totals: Tensor,
        reduction: str,
        sums: Sequence[Tensor | None],
        grad: Tensor | None = None,
    ) -> None:
        """Write the loss and the kernels' `Totals`.

        Args:
            sums: Those that are given receive, in float32, the gradients of `input`, `matrix` and
                `bias` for the sum of the rows' losses, each times its `grad` or else `boost`.
        """
        (rows, features), classes = self.input.shape, len(self.matrix)
        step = chunk_rows(rows, classes, features)
        width = ceil_div(classes, _ROUND_COLUMNS) * _ROUND_COLUMNS
        buffer = self.input.new_empty((min(step, rows), width))
        blocks = self.input.new_empty((ceil_div(rows, THREADS), 2), dtype=torch.float64)
        matrix = readable(self.matrix, rows * self.matrix.numel())
        differentiate = any(each is not None for each in sums)
        for first in range(0, rows, step):
            part = slice(first, first + step)
            input = self.input[part]
            logits = multiply_into(buffer[: len(input), :classes], input, matrix.mT, self.bias)
            each = loss[part] if reduction == "none" else None
            self._losses(logits, part, each, blocks[first // THREADS :], differentiate, grad)
            self._add_gradients(logits, part, matrix, sums)
        if rows == 0:
            for unwritten in sums:
                if unwritten is not None:
                    unwritten.zero_()
        # A float32 zero serves as the state from which `total` takes a sum that nobody reads.
        states = totals.new_zeros(2)
        overall = None if reduction == "none" else loss
        args = blocks, len(blocks), states, reduction == "mean", overall, totals
        kernel(SOURCE, "total", "Normaliser", torch.float32)(1, THREADS, args)

    def _losses(
        self,
        logits: Tensor,
        part: slice,
        each: Tensor | None,
        blocks: Tensor,
        differentiate: bool,
        grad: Tensor | None,
    ) -> None:
        """Find a chunk's losses. To `differentiate`, replace its logits with their gradient."""
        rows, dtype = len(logits), logits.dtype
        options = self.weight, self.ignore_index, self.smoothing
        weights, labels = labels_struct(logits, self.target[part], *options)
        state, op = summary(weights, labels, self.smoothing)
        if differentiate:
            states = logits.new_zeros((rows, op.state_floats), dtype=torch.float32)
            labelled = logits.new_empty((rows, 1))
            factors = NULL if grad is None else grad[part]
            fields = *labels, states, labelled, factors, struct.pack("<qf4x", rows, self.boost)
            name = instance("GradientInPlace", op.name, dtype, weights)
            in_place = lines.Op(_IN_PLACE, name, op.state_floats, fields, _IN_PLACE_IN_CLUSTER)
            lines.transform(in_place, [logits], logits, 1)
            logits = labelled.as_strided(logits.shape, (1, 0))  # only the label's column is read
        else:
            states = lines.summarise(op, [logits], 1)
        rank, shape, operand = lines.describe(logits, 1)
        normalisers = states.new_empty((rows, 2))
        losses = kernel(SOURCE, "losses", state, dtype, weights, torch.float32, rank)
        args = labels, states, rows, shape, operand, normalisers, each, blocks
        losses(ceil_div(rows, THREADS), THREADS, args)

    def _add_gradients(
        self, to_logits: Tensor, part: slice, matrix: Tensor, sums: Sequence[Tensor | None]
    ) -> None:
        to_input, to_matrix, to_bias = sums
        if to_input is not None:
            accumulate(to_input[part], to_logits, matrix, onto=False)
        if to_matrix is not None:
            accumulate(to_matrix, to_logits.mT, self.input[part], onto=part.start > 0)
        if to_bias is not None:
            columns = sum_to(to_logits, to_bias.shape, torch.float32)
            to_bias.copy_(ADD(to_bias, columns) if part.start else columns)
