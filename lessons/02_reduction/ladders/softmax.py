"""The Softmax ladder, its yardsticks, and two studies of speed against the width of a row."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import hpclab
from hpclab.course import Ladder, Step, Study, Work, Yardstick, ceil_div, require_round, timing
from hpclab.course.checking import Problem
from hpclab.course.lessons import Lesson
from hpclab.course.measuring import peers_of
from hpclab.course.settings import under
from hpclab.runtime import Kernel, target_of

STEP_WIDTHS = (128, 512, 4096, 32768)
WIDTHS = (64, 127, 256, 1025, 3584, 8192, 16384, 32768, 50257, 65536, 128257, 262144)
STUDY_ELEMENTS = 2**26

# Steps 4 and 5 are compiled for a width.
PACKS = {2048: 1, 4096: 2, 32768: 16}  # for rows up to each width
TEAMS = {128: (8, 2), 512: (32, 2), 4096: (128, 4), 32768: (512, 8)}  # (threads, packs) likewise


def shape_of(x: Tensor, widest: int = 2**30) -> tuple[int, int]:
    rows, width = x.shape
    require_round(8, x.numel())
    require_round(8, width)
    if width > widest:
        raise ValueError(f"this step holds rows of up to {widest} elements, not {width}")
    return rows, width


def a_thread_a_row(kernel: Kernel, x: Tensor, y: Tensor) -> None:
    rows, width = shape_of(x)
    kernel(grid=ceil_div(rows, 128), block=128, args=(x, y, rows, width))


def a_block_a_row(kernel: Kernel, x: Tensor, y: Tensor) -> None:
    rows, width = shape_of(x)
    kernel(grid=rows, block=256, args=(x, y, width))


def enough_packs(*arguments: Any) -> None:
    *kernels, x, y = arguments  # a kernel for each entry of PACKS
    _, width = shape_of(x, widest=max(PACKS))
    a_block_a_row(kernels[sum(width > widest for widest in PACKS)], x, y)


def a_team_a_row(*arguments: Any) -> None:
    *kernels, x, y = arguments  # a kernel for each entry of TEAMS
    rows, width = shape_of(x, widest=max(TEAMS))
    choice = sum(width > widest for widest in TEAMS)
    team, _ = list(TEAMS.values())[choice]
    block = max(team, 128)
    require_round(block // team, rows)
    kernels[choice](grid=rows * team // block, block=block, args=(x, y, width))


def logits(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    return (torch.randn(shape, dtype=torch.bfloat16, device=device),)


def logits_and_labels(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    return *logits(shape, device), torch.randint(shape[1], shape[:1], device=device)


def distinct_scores(shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    """Normal values, drawn again if the best of a row tie: torch leaves the order of ties open."""
    while True:
        scores = torch.randn(shape, device=device)
        if scores.is_meta or scores.topk(51).values.diff().ne(0).all():
            return (scores,)


def softmax(x: Tensor) -> Tensor:
    return hpclab.softmax(x, dim=-1)


def softmax_of(rows: int, width: int) -> Work:
    description = f"softmax, bfloat16, {rows}x{width}"
    return Work(description, logits, (rows, width), (32, 4096), lambda x: torch.softmax(x, -1))


CROSS_ENTROPY = Work(
    "cross entropy, forward, bfloat16, 4096x128256",
    logits_and_labels,
    (4096, 128256),
    (4, 3000),
    F.cross_entropy,
)
TOPK = Work(
    "topk, k 50, float32, 64x128256",
    distinct_scores,
    (64, 128256),
    (2, 9000),
    lambda x: torch.topk(x, 50),
    ["eager"],
)
SOFTMAX = Ladder(
    "softmax",
    softmax_of(16384, 4096),
    [
        Step(
            "softmax/1_thread_a_row.cu", "three passes by one thread", a_thread_a_row, ["softmax"]
        ),
        Step("softmax/2_block_a_row.cu", "three passes by a block", a_block_a_row, ["softmax"]),
        Step("softmax/3_online.cu", "two passes", a_block_a_row, ["softmax"]),
        Step(
            "softmax/4_registers.cu",
            "one read",
            enough_packs,
            [f"softmax<{packs}>" for packs in PACKS.values()],
        ),
        Step(
            "softmax/5_teams.cu",
            "a warp or a block, by width",
            a_team_a_row,
            [f"softmax<{team}, {packs}>" for team, packs in TEAMS.values()],
        ),
        Step("softmax/final.cu", "hpclab.softmax", softmax),
    ],
    [
        Yardstick("softmax-1k", softmax_of(32768, 1024), softmax, bar=0.99, aim=1.05),
        Yardstick("softmax-4k", softmax_of(16384, 4096), softmax, bar=1.50, aim=1.72),
        Yardstick("softmax-32k", softmax_of(4096, 32768), softmax, bar=1.20, aim=1.40),
        Yardstick("cross-entropy", CROSS_ENTROPY, hpclab.cross_entropy, bar=1.70, aim=2.00),
        Yardstick("topk", TOPK, lambda x: hpclab.topk(x, 50), bar=2.50, aim=5.00),
    ],
)


def race(problem: Problem, rivals: dict[str, Callable[[Tensor], Any]]) -> dict[str, Any]:
    """Time each rival, on copies of the input that rotate past the cache."""
    (x,) = problem.inputs
    copies = [(x.clone(),) for _ in range(timing.sets_to_rotate(x.nbytes, x.device))]
    return {"width": x.shape[1], "bytes": 2 * x.nbytes, "us": timing.race(rivals, copies)}


def into_new_tensor(run: Callable[..., Any], x: Tensor) -> Any:
    return run([x], [torch.empty_like(x)])


def steps_by_width(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """Steps 2 to 5, on as many elements in rows of different widths."""
    found = []
    for width in STEP_WIDTHS:
        work = softmax_of(STUDY_ELEMENTS // width, width)
        problem = Problem(work, work.shape, device)
        rivals: dict[str, Callable[[Tensor], Any]] = {}
        for step in SOFTMAX.steps[1:-1]:
            problem.check(lesson, step)
            rivals[step.name] = functools.partial(into_new_tensor, lesson.runner(step))
        found.append(race(problem, rivals))
    return found


def softmax_without_clusters(x: Tensor) -> Tensor:
    """Hopper would give the widest rows to lesson 07's kernels."""
    with under("sm_80" if target_of(x.device).hopper else None):
        return softmax(x)


def widths(lesson: Lesson, device: torch.device) -> list[dict[str, Any]]:
    """The operator beside its peers, on about as many elements in rows of different widths."""
    found = []
    for width in WIDTHS:
        work = softmax_of(STUDY_ELEMENTS // width, width)
        problem = Problem(work, work.shape, device)
        problem.judge(work.description, [softmax_without_clusters(*problem.inputs)])
        peers = dict(peers_of(work, problem.inputs))
        found.append(race(problem, {"hpclab": softmax_without_clusters, **peers}))
    return found


SOFTMAX_STEPS = Study("softmax_steps", steps_by_width, [step.file for step in SOFTMAX.steps[1:-1]])
SOFTMAX_WIDTHS = Study("softmax_widths", widths, ["softmax/final.cu"])
