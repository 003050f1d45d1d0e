"""Pictures for the forward ladder's steps on the Tensor Cores."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from hpclab.course.display import Picture
from hpclab.course.drawing import headline, key
from hpclab.course.plots import BLUE, GREEN, GREY, IDLE, INK, ORANGE, RED, SKY, figure
from hpclab.course.views import LadderView
from hpclab.emulator.instructions.fragments import to_matrices
from hpclab.emulator.trace import BANK_BYTES, BANKS, WARP_SIZE, Request
from hpclab.runtime import watch

from ..ladders.forward import KEYS
from ..ladders.work import LADDER_SHAPE, SCALE, D
from .grids import count_cells, paint, write


def layouts(lane: int = 5) -> Picture:
    """Which lane holds each of 16 x 16 scores, by the layouts that the emulator's `mma` uses."""
    lanes = np.tile(np.arange(WARP_SIZE), (4, 1))  # of four registers
    sums = to_matrices(lanes, rows=16, run=2)[0]
    holders = {
        "the float32 sums of two mma, side by side": np.hstack([sums, sums]),
        "the A of one mma: two bfloat16 to a register": to_matrices(lanes, rows=16)[0].repeat(2, 1),
    }
    drawing, panels = figure(4.0, columns=2)
    for axes, (title, holder), width in zip(panels, holders.items(), (1, 2), strict=True):
        cells = np.where(holder == lane, 2, holder // 4 == lane // 4)
        paint(axes, cells[:, ::width], [IDLE, SKY, ORANGE], width=width)
        write(axes, holder, fontsize=7, color=INK)
        count_cells(axes.xaxis, 16, 4)
        count_cells(axes.yaxis, 16, 4)
        axes.set(xlabel="key", ylabel="query")
        headline(axes, title)
    key(drawing, {ORANGE: f"held by lane {lane}", SKY: "by the three lanes that share its rows"})
    return Picture.of(
        drawing,
        "Two 16 by 16 grids of lane numbers, for the sums that mma gives and for the A that it "
        "takes. They are the same, and each row belongs to four neighbouring lanes.",
    )


def _first_shared_load(ladder: LadderView, step: str) -> Request:
    with watch(trace=True) as launches:
        ladder.inspect(step)
    assert launches[0].trace
    loads = (line.traffic.get(("shared", "load")) for line in launches[0].trace.lines.values())
    return next(traffic.first for traffic in loads if traffic and traffic.first)


def banks(ladder: LadderView, *steps: str) -> Picture:
    """The eight rows of one square of an `ldmatrix`, at the addresses that the inspector saw."""
    drawing, panels = figure(2.5, columns=len(steps), sharey=True)
    findings = []
    for axes, step in zip(panels, steps, strict=True):
        request = _first_shared_load(ladder, step)
        cells = np.zeros((8, BANKS))
        for row, offset in enumerate(request.offsets[:8]):
            assert offset is not None
            bank = (request.base + offset) // BANK_BYTES % BANKS
            cells[row, bank : bank + request.width // BANK_BYTES] = 1
        passes = int(cells.sum(0).max())
        paint(axes, cells, [IDLE, RED if passes > 1 else BLUE])
        count_cells(axes.xaxis, BANKS, 4)
        count_cells(axes.yaxis, 8)
        axes.set_xlabel(f"bank ({BANK_BYTES} bytes wide)")
        findings.append(f"{step}: {passes} pass{'es' * (passes > 1)}")
        headline(axes, findings[-1])
    panels[0].set_ylabel("row of the square")
    return Picture.of(drawing, f"The banks of a square's eight rows. {'; '.join(findings)}.")


def overlap() -> Picture:
    """What the two tiles of shared memory are doing, through two turns of the loop."""
    work = ["q @ k.T", "softmax", "weights @ v"]
    # What the warps do in each stage of a turn, and the state of k and v: idle, filling or read.
    turns = {
        "step 4a": (["wait", *work], [[1, 2, 0, 0], [1, 0, 0, 2]]),
        "step 4b": (work, [[2, 1, 1], [1, 0, 2]]),
    }
    drawing, panels = figure(3.2, rows=2, sharex=True)
    for axes, (title, (stages, states)) in zip(panels, turns.items(), strict=True):
        warps = [0 if stage == "wait" else 3 for stage in stages]
        paint(axes, np.tile([warps, *states], 2), [IDLE, ORANGE, BLUE, SKY], rule=1.5)
        write(axes, np.array([2 * stages]), fontsize=9, color=INK)
        axes.set_yticks([0.5, 1.5, 2.5], ["the warps", "shared.k", "shared.v"])
        axes.set(xticks=[], xlim=(0, 8))
        headline(axes, title)
    panels[-1].set_xlabel("order of events (not to scale)")
    key(drawing, {ORANGE: "being filled", BLUE: "being read", IDLE: "idle"})
    return Picture.of(
        drawing,
        "Two timelines. In the first, the warps wait while both tiles are filled. In the second, "
        "the values arrive during the first product, and the next keys during the rest.",
    )


def reuse() -> Picture:
    """The `ldmatrix` and `mma` of one slice of a warp's first product, in steps 4b and 4c."""
    drawing, panels = figure(2.5, columns=2, sharey=True)
    findings = []
    for axes, queries in zip(panels, (16, 32), strict=True):
        products, loads = np.ones((queries // 16, KEYS // 8)), (queries + KEYS) // 16
        paint(axes, products, [IDLE, SKY], height=16, width=8, rule=1.5)
        axes.bar(range(0, KEYS, 16), 5, 16, -6, align="edge", color=ORANGE, edgecolor="white")
        axes.barh(range(0, queries, 16), 5, 16, -6, align="edge", color=ORANGE, edgecolor="white")
        axes.set(xlabel="key", xlim=(-7, KEYS), ylim=(32, -7), aspect="equal")
        axes.set(xticks=range(0, KEYS + 1, 16), yticks=[0, 16, 32])
        findings.append(f"{queries} queries: {loads} ldmatrix feed {products.size} mma")
        headline(axes, findings[-1])
    panels[0].set_ylabel("query")
    key(drawing, {ORANGE: "an ldmatrix, of queries or of keys", SKY: "an mma"})
    return Picture.of(
        drawing, f"A warp's scores, with loads along two edges. {'; '.join(findings)}."
    )


def _main_loop(sass: str) -> Counter[str]:
    """How often each opcode stands in the loop that holds the `mma`s."""
    for loop in re.finditer(r"^(\.L\w+):$(?=(.*)BRA `\(\1\))", sass, re.DOTALL | re.MULTILINE):
        if "HMMA" in loop[2]:
            return Counter(re.findall(r"^ +(?:@\S+ )?([A-Z]\w*)", loop[2], re.MULTILINE))
    raise ValueError("this kernel has no loop around an mma")


def instructions(sass: Mapping[str, str]) -> Picture:
    """What a warp executes for one tile of keys, given the machine code of some steps."""
    kinds = {
        "mma": (BLUE, ["HMMA"]),
        "ldmatrix": (SKY, ["LDSM"]),
        "powers of two": (GREEN, ["MUFU"]),
        "other float32 work": (ORANGE, ["FADD", "FMUL", "FFMA", "FMNMX", "F2FP"]),
    }
    loops = [_main_loop(code) for code in sass.values()]
    counts = {
        kind: np.array([sum(loop[opcode] for opcode in opcodes) for loop in loops])
        for kind, (_, opcodes) in kinds.items()
    }
    counts["the rest"] = np.array([loop.total() for loop in loops]) - sum(counts.values())
    colours = [*(colour for colour, _ in kinds.values()), GREY]

    drawing, axes = figure(2.2)
    left = np.zeros(len(loops))
    for widths, colour in zip(counts.values(), colours, strict=True):
        bars = axes.barh(list(sass), widths, 0.7, left, color=colour)
        axes.bar_label(bars, label_type="center", color="white" if colour == BLUE else INK)
        left += widths
    axes.invert_yaxis()
    axes.set_xlabel(f"instructions of a warp for one tile of {KEYS} keys")
    key(drawing, dict(zip(colours, counts, strict=True)))
    figures = "; ".join(f"{kind} {' and '.join(map(str, each))}" for kind, each in counts.items())
    return Picture.of(drawing, f"Instructions in the loop of {' and '.join(sass)}: {figures}.")


def _rescaled(scores: np.ndarray, margin: float) -> np.ndarray:
    """Step 5b's vote: for each query and tile, whether a score passes the query's reference."""
    peaks = scores.reshape(len(scores), -1, KEYS).max(-1)
    passed, reference = np.zeros(peaks.shape, bool), np.full(len(scores), -np.inf)
    for turn, peak in enumerate(peaks.T):
        passed[:, turn] = (peak - reference) * np.log2(np.e) > margin
        if passed[:, turn].any():
            reference = np.maximum(reference, peak)
    return passed


def lag(margins: tuple[float, ...] = (0, 8), queries: int = 32) -> Picture:
    """The turns in which a warp must rescale, on random inputs like the ladder's."""
    random = np.random.RandomState(0)
    scores = SCALE * random.randn(queries, D) @ random.randn(D, LADDER_SHAPE[-1])
    drawing, panels = figure(2.9, columns=len(margins), sharey=True)
    findings = []
    for axes, margin in zip(panels, margins, strict=True):
        passed = _rescaled(scores, margin)
        turns = passed.any(0)
        paint(axes, passed.astype(int) + turns, [IDLE, SKY, INK], rule=0)
        axes.set_xlabel(f"tile of {KEYS} keys")
        findings.append(f"margin {margin:g}: rescales in {turns.sum()} of {turns.size} turns")
        headline(axes, findings[-1])
    panels[0].set_ylabel("query of the warp")
    key(drawing, {INK: "a score passes m by more than the margin", SKY: "so the warp rescales"})
    return Picture.of(drawing, f"A warp's queries against its tiles. {'; '.join(findings)}.")
