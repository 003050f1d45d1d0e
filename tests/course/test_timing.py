"""How rivals take turns, with a made-up clock in place of a GPU."""

import itertools

import pytest

from hpclab.course import timing
from hpclab.course.timing import take_turns


def card(cool_samples):
    """Two equal rivals on a card that slows from 100 to 120 us after so many samples."""
    taken = itertools.count()

    def timer():
        return 100.0 if next(taken) < cool_samples else 120.0

    return {"ours": timer, "peer": timer}, taken


def test_a_steady_run_stops_after_fifteen_rounds():
    timers, taken = card(cool_samples=10**6)
    assert take_turns(timers, patient=True)["ours"].us == 100
    assert next(taken) == 2 * 15


@pytest.mark.parametrize(("patient", "ratio"), [(False, 1.2), (True, 1.0)])
def test_patience_outlasts_a_change_of_clock(patient, ratio):
    times = take_turns(card(cool_samples=15)[0], patient)
    assert times["ours"].us / times["peer"].us == pytest.approx(ratio)


def test_a_race_gives_each_rival_each_set_of_arguments(monkeypatch):
    def time_on_device(rivals):
        return {name: timing.Timing.of([call() for call in rivals[name]] * 2) for name in rivals}

    monkeypatch.setattr(timing, "time_on_device", time_on_device)
    assert timing.race({"most": max, "least": min}, [(1, 2), (3, 6)]) == {"most": 4, "least": 2}
    assert timing.race({"alone": lambda: 5}) == {"alone": 5}
