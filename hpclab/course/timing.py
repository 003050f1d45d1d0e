"""Time rivals on a GPU, fairly.

Each runs as a CUDA graph, so Python's launch cost is left out. They take turns, so a card that
heats up slows them alike. Inputs rotate through more memory than the L2 cache holds.
"""

import functools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Call = Callable[[], Any]

_ROUNDS = 15
_MOST_ROUNDS = 120
_STEADY = 0.03  # the quartiles' distance, as a part of the median
_REPLAY_US = 2_000  # long enough that starting a graph does not count
_SLOW_US = 20_000  # a call that takes longer gets three rounds
_MAX_CALLS = 256
_MAX_SETS = 64
_HOST_CALLS = 500


@dataclass(frozen=True)
class Timing:
    """The median time of one call in microseconds, and the quartiles around it."""

    us: float
    spread_us: tuple[float, float]

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        return cls(round(median, 3), (round(low, 3), round(high, 3)))

    @property
    def is_steady(self) -> bool:
        return self.spread_us[1] - self.spread_us[0] <= _STEADY * self.us


def sets_to_rotate(bytes_a_call: int, device: torch.device) -> int:
    """How many sets of inputs it takes for each to have left the cache when its turn returns."""
    cache = torch.cuda.get_device_properties(device).L2_cache_size
    return min(-(-6 * cache // max(bytes_a_call, 1)), _MAX_SETS)


def time_on_device(
    rivals: Mapping[str, Sequence[Call]],
    stream: torch.cuda.Stream | None = None,
    *,
    patient: bool = False,
) -> dict[str, Timing]:
    """Time each rival, which is given as one call for each set of inputs."""
    stream = stream or torch.cuda.Stream()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # a capture can neither use cached memory nor release it
    with torch.cuda.stream(stream):
        timers = {name: _Graph(calls, stream).time for name, calls in rivals.items()}
        return take_turns(timers, patient)


def race(
    rivals: Mapping[str, Callable[..., Any]], sets: Sequence[Sequence[Any]] = ((),)
) -> dict[str, float]:
    """Each rival's median microseconds on the device, with each of `sets` as its arguments."""
    calls = {name: [functools.partial(f, *each) for each in sets] for name, f in rivals.items()}
    return {name: each.us for name, each in time_on_device(calls).items()}


def take_turns(timers: Mapping[str, Callable[[], float]], patient: bool) -> dict[str, Timing]:
    """Sample each timer in turn.

    A card at its power limit changes its clock during a run, and a median that lies on that slope
    is a matter of luck. If `patient`, a run whose times are not steady goes on for much longer.
    """
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for turn in range(_MOST_ROUNDS if patient else _ROUNDS):
        if turn == _ROUNDS and all(Timing.of(times).is_steady for times in samples.values()):
            break
        for name in list(timers)[:: -1 if turn % 2 else 1]:
            if turn < 3 or samples[name][0] < _SLOW_US:
                samples[name].append(timers[name]())
    return {name: Timing.of(times) for name, times in samples.items()}


def time_on_host(rivals: Mapping[str, Call]) -> dict[str, Timing]:
    """The time that Python spends in a call whose kernel is too short to hold it up."""
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(2 * _ROUNDS + 1):
        for name, call in rivals.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(_HOST_CALLS):
                call()
            samples[name].append((time.perf_counter() - start) * 1e6 / _HOST_CALLS)
    return {name: Timing.of(times[1:]) for name, times in samples.items()}  # the first warms up


def elapsed_us(call: Call) -> float:
    """The time that the current stream takes over what `call` gives it."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3


class _Graph:
    def __init__(self, calls: Sequence[Call], stream: torch.cuda.Stream) -> None:
        for call in calls:  # compiles and tunes, which a capture would not allow
            call()
        once = self._capture(calls, stream, len(calls))
        laps = int(_REPLAY_US / (once * len(calls))) + 1
        if laps > 1:
            self._capture(calls, stream, len(calls) * min(laps, _MAX_CALLS // len(calls) or 1))

    def _capture(self, calls: Sequence[Call], stream: torch.cuda.Stream, count: int) -> float:
        self._graph, self._count = torch.cuda.CUDAGraph(), count
        results: list[Any] = [None] * len(calls)  # held, so that the outputs rotate as well
        stream.synchronize()
        self._graph.capture_begin()
        try:
            for index in range(count):
                results[index % len(calls)] = None
                results[index % len(calls)] = calls[index % len(calls)]()
        finally:
            self._graph.capture_end()
        return self.time()

    def time(self) -> float:
        self._graph.replay()  # keeps the GPU busy while the host queues the one that counts
        return elapsed_us(self._graph.replay) / self._count
