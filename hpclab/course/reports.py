"""The tables that notebooks, the command line and the site make from recordings."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from hpclab.course import counters, recordings
from hpclab.course.display import Table
from hpclab.course.ladder import Yardstick
from hpclab.course.lessons import Lesson
from hpclab.course.plots import PEER_NAMES
from hpclab.course.recordings import OUTDATED, Recording


def _label(name: str, outdated: Collection[str]) -> str:
    return f"{name} ({OUTDATED})" if name in outdated else name


def timing_table(recording: Recording, names: Sequence[str], outdated: Collection[str]) -> Table:
    """The steps in `names`, and then the peers."""
    data = recording.data
    steps = [step for step in data["steps"] if step["name"] in names]
    entries = [(_label(step["name"], outdated), step["idea"], step) for step in steps]
    entries += [(PEER_NAMES[name], "", peer) for name, peer in data["peers"].items()]
    if "flops" in data and (peer := recording.fastest_peer):
        rate, limit = recording.tflops, recording.tflops(data["peers"][peer]["us"])
        columns, note = [recording.unit, f"of {PEER_NAMES[peer]}"], f"{data['work']}."
    else:
        rate, limit = recording.gbps, data["ceiling_gbps"]
        columns = ["GB/s", "of a copy"]
        note = f"{data['work']}. A plain copy moves {limit:,.0f} GB/s."
    rows = []
    for label, idea, timed in entries:
        speed, (low, high) = rate(timed["us"]), timed["spread_us"]
        times = f"{timed['us']:,.1f}", f"{(high - low) / 2:,.1f}"
        rows.append([label, idea, *times, speed, f"{speed / limit:.0%}"])
    return Table(["step", "idea", "µs", "±", *columns], rows, f"{note} {recording.origin}")


def completed(own: Table, shipped: Table, origin: str) -> Table:
    """One GPU's rows, and then the shipped recording's for the steps that it cannot run."""
    rows = [[f"{label} (H100)", *rest] for label, *rest in shipped.rows]
    note = f"{own.note} Rows marked H100 stand in for what that GPU cannot run. {origin}"
    return Table(own.columns, [*own.rows, *rows], note)


def counter_table(
    recording: Recording,
    names: Sequence[str],
    columns: Sequence[str],
    outdated: Collection[str],
    remark: str = "",
) -> Table:
    rows: list[list[str | float]] = [
        [_label(step["name"], outdated), *(counters.cell(c, step["counters"]) for c in columns)]
        for step in recording.data["steps"]
        if step["name"] in names and step.get("counters")
    ]
    note = f"Counted by Nsight Compute. {recording.origin} {remark}"
    return Table(["step", *columns], rows, note.strip())


def yardstick_table(measured: Iterable[tuple[Yardstick, dict[str, Any]]], origin: str) -> Table:
    rows: list[list[str | float]] = []
    for case, row in measured:
        peer = min(row["peers"], key=row["peers"].get)
        speed = recordings.speed(row)
        verdict = "reached" if speed >= case.bar else "short"
        if absent := set(case.work.peers) - set(row["peers"]):
            verdict = f"not timed against {', '.join(sorted(absent))}"
        if recordings.yardstick_is_outdated(row, case):
            verdict += f" ({OUTDATED})"
        times = f"{row['us']:,.1f}", PEER_NAMES[peer], f"{row['peers'][peer]:,.1f}"
        speeds = f"{speed:.3f}×", f"{case.bar:.2f}×", f"{case.aim:.2f}×"
        rows.append([case.case, row["work"], *times, *speeds, verdict])
    columns = ["case", "work", "hpclab µs", "fastest peer", "peer µs", "speed", "bar", "aim", ""]
    return Table(columns, rows, origin)


def recorded_yardstick(
    lessons: Sequence[Lesson], cases: Collection[str] = (), results: str = recordings.SHIPPED
) -> Table:
    """The recorded rows of these lessons: all of them, or those of `cases`."""
    measured = []
    found = []
    for lesson in lessons:
        for group in lesson.select():
            for case in group.yardstick:
                if not cases or case.case in cases:
                    recording = recordings.load(lesson, group.name, results)
                    found.append(recording)
                    if row := recording.yardstick(case):
                        measured.append((case, row))
    return yardstick_table(measured, recordings.origin_of(found))


def recorded_timings(lesson: Lesson, name: str) -> Table:
    """A whole ladder, from the shipped recording."""
    (ladder,) = [each for each in lesson.ladders if each.name == name]
    recording = recordings.load(lesson, name)
    names = [step.name for step in ladder.steps]
    return timing_table(recording, names, recording.outdated_steps(lesson, ladder))
