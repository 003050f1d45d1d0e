"""A hash of what a measurement depended on: the code, its headers and its launch settings.

The launches are planned on meta tensors, as for an H100, so the hash is the same on every machine
and needs no compiler. Comments and white space do not count.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from hpclab.course.checking import blank_outputs
from hpclab.course.ladder import Ladder, Step, Study, Work, Yardstick
from hpclab.course.lessons import Lesson
from hpclab.course.settings import under, without_tf32
from hpclab.runtime import Launch, TensorMap, watch
from hpclab.runtime.source import Source, without_comments

DIFFERENTIATED = ("backward", "train")  # the measures whose last input is a gradient


def planned_launches(lesson: Lesson, work: Work, step: Step) -> list[Launch]:
    outputs = blank_outputs(work, work.shape, torch.device("meta"))
    with without_tf32(), watch() as launches:
        lesson.runner(step)(work.meta_inputs(), outputs)
    return launches


def yardstick_launches(case: Yardstick) -> list[Launch]:
    with without_tf32(), under(case.target):
        call = prepare(case.operator, case.work.meta_inputs(), case.measure)
        with watch() as launches:
            if case.measure == "train":  # on meta, a forward pass under autograd launches nothing
                case.operator(*case.work.meta_inputs()[:-1])
            call()
    return launches


def prepare(function: Callable[..., Any], inputs: Sequence[Any], measure: str) -> Callable[[], Any]:
    """The call that a yardstick times. For a backward pass, the forward one runs here."""
    if measure not in DIFFERENTIATED:
        return lambda: function(*inputs)
    given = [tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in inputs[:-1]]
    leaves = [tensor for tensor in given if tensor.requires_grad]

    def train() -> tuple[torch.Tensor, ...]:
        result = function(*given)
        return result.detach(), *torch.autograd.grad(result, leaves, inputs[-1])

    if measure == "train":
        return train
    result = function(*given)
    return lambda: torch.autograd.grad(result, leaves, inputs[-1], retain_graph=True)


def of_launches(launches: Sequence[Launch]) -> str:
    def facts(launch: Launch) -> tuple[Any, ...]:
        shape = launch.grid, launch.block, launch.shared_mem, *["overlap"] * launch.overlap
        return _code(launch.kernel.source), launch.kernel.name, shape, _settings(launch.args)

    return _digest(list(map(facts, launches)))


def of_ladder(lesson: Lesson, ladder: Ladder) -> dict[str, str]:
    """Each step's, by name."""
    return {s.name: of_launches(planned_launches(lesson, ladder.work, s)) for s in ladder.steps}


def of_study(lesson: Lesson, study: Study) -> str:
    return _digest([_code(lesson.kernel(file, "").source) for file in study.files])


def _code(source: Source) -> list[str]:
    texts = [source.text, *source.headers.values()]
    return sorted(re.sub(r"\s+", "", without_comments(text)) for text in texts)


def _settings(args: Sequence[Any]) -> tuple[Any, ...]:
    def setting(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return str(value.dtype), tuple(value.shape), value.stride()
        if isinstance(value, TensorMap):
            return setting(value.tensor), *(each for each in value._settings() if each is not None)
        return _settings(value) if isinstance(value, tuple) else value

    return tuple(map(setting, args))


def _digest(facts: Any) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
