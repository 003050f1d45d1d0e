"""Rewrite the README's plot and table from the shipped recordings. Run it after recording."""

import re
from pathlib import Path

from hpclab.course import plots, recordings, reports
from hpclab.course.display import Table
from hpclab.course.lessons import Lesson, all_lessons
from hpclab.runtime.files import write_atomically

ROOT = Path(__file__).resolve().parents[1]
HEADLINE = (
    "relu-f32",
    "softmax-4k",
    "cross-entropy",
    "gemm-f32",
    "gemm-mma",
    "w4a16-1",
    "gemm-4k",
    "gemm-fp8",
    "gemm-int8",
    "attention-128",
    "attention-128-causal",
    "attention-train",
    "conv-256",
    "llama-train",
    "llama-decode",
    "resnet-infer",
)
SHOWN = ("work", "hpclab µs", "fastest peer", "speed")


def main() -> None:
    lessons = all_lessons(ROOT / "lessons")
    hopper = Lesson(ROOT / "lessons" / "07_cuda13")
    (ladder,) = (each for each in hopper.ladders if each.name == "gemm")
    recording = recordings.load(hopper, ladder.name)
    plot = plots.ladder_plot(recording, recording.outdated_steps(hopper, ladder), ladder.steps)
    write_atomically(ROOT / "site_src" / "assets" / "ladder.png", plot.png)

    whole = reports.recorded_yardstick(lessons, HEADLINE)
    rows = [[row[whole.columns.index(column)] for column in SHOWN] for row in whole.rows]
    note = f"Speed is the fastest peer's time over hpclab's. {whole.note}"
    if any(recordings.OUTDATED in str(row[-1]) for row in whole.rows):
        note += f" The recording is {recordings.OUTDATED}."
    table = Table(SHOWN, rows, note)._repr_markdown_()
    readme = ROOT / "README.md"
    between = re.compile(r"(?<=<!-- speed -->\n).*(?=<!-- /speed -->)", re.DOTALL)
    text = between.sub(lambda _: f"\n{table}\n\n", readme.read_text("utf-8"))
    write_atomically(readme, text.encode())


if __name__ == "__main__":
    main()
