"""Check and time a ladder, a study or a yardstick on a GPU, giving the data of a recording."""

import dataclasses
import functools
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._functorch import config as functorch_config
from torch.nn.attention import SDPBackend, sdpa_kernel

import hpclab
from hpclab.course import fingerprints, timing
from hpclab.course.accuracy import as_tuple
from hpclab.course.checking import Problem, blank_outputs
from hpclab.course.ladder import Ladder, Study, Work, Yardstick
from hpclab.course.lessons import Lesson
from hpclab.course.settings import under, with_cudnn_search, without_tf32

_CEILING_FLOATS = 1 << 27
_ATTENTION_BACKENDS = {"flash2": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}


@without_tf32()
@with_cudnn_search()
def measure_ladder(lesson: Lesson, ladder: Ladder, device: torch.device) -> dict[str, Any]:
    """The steps that this GPU cannot run are left out."""
    work, able = ladder.work, lesson.steps_on(ladder, device)
    size: dict[str, Any] = {"work": work.description, "bytes": work.bytes()}
    if work.flops:
        size |= {"flops": work.flops(*work.meta_inputs()), "unit": work.unit}
    if not able:
        return size | {"ceiling_gbps": measure_bandwidth(device), "steps": [], "peers": {}}
    problem = Problem(work, work.shape, device)
    for step in able:
        problem.check(lesson, step)
    del problem

    sets = _input_sets(work, device)
    outputs = [blank_outputs(work, work.shape, device) for _ in sets]
    rivals = {
        step.name: [functools.partial(run, *each) for each in zip(sets, outputs, strict=True)]
        for step in able
        for run in [lesson.runner(step)]
    }
    peers = peers_of(work, sets[0])
    rivals |= {name: [functools.partial(peer, *each) for each in sets] for name, peer in peers}
    times = {name: dataclasses.asdict(t) for name, t in timing.time_on_device(rivals).items()}
    del rivals, sets, outputs

    marks = fingerprints.of_ladder(lesson, ladder)
    steps = [
        {
            "name": step.name,
            "idea": step.idea,
            "fingerprint": marks[step.name],
            **times[step.name],
        }
        for step in able
    ]
    return {
        **size,
        "ceiling_gbps": measure_bandwidth(device),
        "steps": steps,
        "peers": {name: times[name] for name, _ in peers},
    }


@without_tf32()
@with_cudnn_search()
def measure_study(lesson: Lesson, study: Study, device: torch.device) -> dict[str, Any]:
    return {"fingerprint": fingerprints.of_study(lesson, study), "data": study.run(lesson, device)}


@without_tf32()
@with_cudnn_search()
def measure_yardstick(case: Yardstick, device: torch.device) -> dict[str, Any]:
    with under(case.target):
        found = case.race(device) if case.race else _race(case, device)
    work = case.work
    return {
        "case": case.case,
        "work": work.description,
        **({"flops": work.flops(*work.meta_inputs())} if work.flops else {}),
        "fingerprint": fingerprints.of_launches(fingerprints.yardstick_launches(case)),
        **found,
    }


def _race(case: Yardstick, device: torch.device) -> dict[str, Any]:
    _check_yardstick(case, device)
    return row_of(_time_yardstick(case, device))


def row_of(times: Mapping[str, timing.Timing]) -> dict[str, Any]:
    """A yardstick's figures, from the times of "hpclab" and of its peers."""
    peers = {name: each.us for name, each in times.items() if name != "hpclab"}
    return {**dataclasses.asdict(times["hpclab"]), "peers": peers}


def _time_yardstick(case: Yardstick, device: torch.device) -> dict[str, timing.Timing]:
    work = case.work
    sets = _input_sets(work, device, case.measure)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    # A backward pass runs on the stream of its forward pass, and here it runs many times.
    with torch.cuda.stream(stream), functorch_config.patch(donated_buffer=False):
        trial = sets[0][:-1] if case.measure in fingerprints.DIFFERENTIATED else sets[0]
        functions = {"hpclab": case.operator, **dict(peers_of(work, trial))}
        rivals = {
            name: [fingerprints.prepare(function, inputs, case.measure) for inputs in sets]
            for name, function in functions.items()
        }
        if case.measure == "host":
            return timing.time_on_host({name: calls[0] for name, calls in rivals.items()})
        return timing.time_on_device(rivals, stream, patient=True)


def measure_bandwidth(device: torch.device) -> float:
    """GB/s, read and written, of the faster of two kernels that only stream through memory."""
    x = torch.randn(_CEILING_FLOATS, device=device)
    y = torch.empty_like(x)
    times = timing.time_on_device(
        {"hpclab": [lambda: hpclab.neg(x, y)], "torch": [lambda: torch.neg(x, out=y)]}
    )
    return round(2 * x.nbytes / min(each.us for each in times.values()) / 1e3, 1)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under torch.compile, tuned to the shapes of its first call alone."""

    def peer(*inputs: Any) -> Any:
        return function(*inputs)

    # Compiled graphs belong to a code object, and only a few are kept for each.
    fresh = types.FunctionType(peer.__code__.replace(), globals(), closure=peer.__closure__)
    return torch.compile(fresh, dynamic=False, fullgraph=True)


def peers_of(work: Work, inputs: Sequence[Any]) -> list[tuple[str, Callable[..., Any]]]:
    """The work's peers by name, compiled for `inputs`."""
    peers = []
    for name in work.peers:
        if name in _ATTENTION_BACKENDS:
            peer = _with_attention_by(_ATTENTION_BACKENDS[name], work.in_torch)
            try:
                peer(*inputs)
                peers.append((name, peer))
            except RuntimeError as error:  # a GPU or a dtype that it has no kernel for
                warnings.warn(f"{name} failed, so it is not timed: {error}", stacklevel=2)
        elif name != "compile":
            peers.append((name, work.in_torch))
    if "compile" in work.peers:
        peer = compiled(work.in_torch)
        try:
            peer(*inputs)
            peers.append(("compile", peer))
        except torch._dynamo.exc.TorchDynamoException as error:  # no C compiler, an old GPU, ...
            warnings.warn(f"torch.compile failed, so it is not timed: {error}", stacklevel=2)
    return peers


def _with_attention_by(backend: SDPBackend, function: Callable[..., Any]) -> Callable[..., Any]:
    def peer(*inputs: Any) -> Any:
        with sdpa_kernel(backend):
            return function(*inputs)

    return peer


def _input_sets(work: Work, device: torch.device, measure: str = "device") -> list[Sequence[Any]]:
    size = sum(tensor.nbytes for tensor in work.meta_inputs())
    count = 1 if measure == "host" else timing.sets_to_rotate(size, device)
    return [work.inputs(work.shape, device) for _ in range(count)]


def _check_yardstick(case: Yardstick, device: torch.device) -> None:
    def results(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *inputs: fingerprints.prepare(function, inputs, case.measure)()

    reference, peer = case.work.reference, case.work.peer
    work = dataclasses.replace(case.work, reference=results(reference), peer=peer and results(peer))
    problem = Problem(work, work.shape, device)
    problem.judge(case.case, as_tuple(results(case.operator)(*problem.inputs)))
