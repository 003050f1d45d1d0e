"""Fill a guide's markers from the recordings and the exercises, so that no figure is typed in.

A marker is a comment, which a reader of the Markdown does not see:

    <!-- gain 01/relu/strided 01/relu/coalesced -->     the first time over the second
    <!-- counters 01/transpose "bank conflicts" -->     a ladder's times, and those counters
    <!-- exercises beginner -->                         a stage's exercises
    <!-- origin -->                                     where the page's gains were recorded
    <!-- data 03/tiles -->                              a study's findings, for a script to read
    <!-- table 06/perplexity/table.py perplexities -->  what that function of a lesson returns

A time is that of a ladder's step, of a yardstick case, or of an entry of a study's `us`.
"""

import html
import json
import logging
import re
import shlex
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import Files

from hpclab.course import counters, learning_path, recordings
from hpclab.course.display import Table, escape
from hpclab.course.exercise import exercises_of
from hpclab.course.ladder import Ladder, Study
from hpclab.course.lessons import Lesson, all_lessons
from hpclab.course.recordings import OUTDATED, Recording

log = logging.getLogger("mkdocs.hooks.figures")

_MARKER = re.compile(
    r"^```.*?^```|`[^`\n]*`|<!-- (gain|counters|exercises|origin|data|table)\b(.*?)-->",
    re.MULTILINE | re.DOTALL,
)


def on_files(files: Files, config: MkDocsConfig) -> None:
    lessons = all_lessons(Path(config.docs_dir).parent / "lessons")
    for file in files.documentation_pages():
        if file.abs_src_path:
            file.content_string = _MARKER.sub(Page(file.src_uri, lessons).fill, file.content_string)


def _shown(table: Table) -> str:
    return f'<div class="figures" markdown>\n\n{table._repr_markdown_()}\n\n</div>'


class Page:
    def __init__(self, name: str, lessons: list[Lesson]) -> None:
        self._name, self._lessons = name, {lesson.number: lesson for lesson in lessons}
        self._opened: list[Recording] = []

    def fill(self, marker: re.Match[str]) -> str:
        if not marker[1]:
            return marker[0]
        try:
            return getattr(self, marker[1])(*shlex.split(marker[2]))
        except (KeyError, TypeError, ValueError) as error:
            log.warning("%s cannot fill %s: %r", self._name, marker[0], error)
            return marker[0]

    def gain(self, before: str, after: str) -> str:
        (slow, first_is_old), (fast, second_is_old) = self._time(before), self._time(after)
        figure = f"{slow / fast:.2f}" if slow < 10 * fast else f"{slow / fast:,.1f}"
        return f"{figure}×" + f" ({OUTDATED})" * (first_is_old or second_is_old)

    def counters(self, name: str, *columns: str) -> str:
        lesson, ladder, recording = self._open(name)
        if not isinstance(ladder, Ladder) or set(columns) - set(counters.COLUMNS):
            raise ValueError("it takes a ladder, and columns that counters.py lists")
        old, rows = recording.outdated_steps(lesson, ladder), []
        for step in recording.data["steps"]:
            label = step["name"] + f" ({OUTDATED})" * (step["name"] in old)
            counts = (counters.cell(column, step["counters"]) for column in columns)
            rows.append([label, f"{step['us']:,.1f}", *counts])
        note = f"{recording.data['work']}. {recording.origin}"
        return _shown(Table(["step", "µs", *columns], rows, note))

    def table(self, path: str, function: str) -> str:
        number, _, file = path.partition("/")
        return _shown(getattr(self._lessons[number].load(file), function)())

    def exercises(self, stage: str) -> str:
        lines = ["| Lesson | Exercise | Task | Budget |", "|---|---|---|---|"]
        for number in learning_path.STAGES[stage]:
            lesson = self._lessons[number]
            for each in exercises_of(lesson):
                starter = f"../lessons/{lesson.folder.name}/exercises/{each.name}.cu"
                link = f"[`{each.name}`]({'../' * self._name.count('/')}{starter})"
                budget = "; ".join(budget.rule for budget in each.budgets)
                lines.append(f"| {number} | {link} | {escape(each.title)} | {escape(budget)} |")
        return "\n".join(lines)

    def origin(self) -> str:
        return recordings.origin_of(self._opened)

    def data(self, name: str) -> str:
        lesson, study, recording = self._open(name)
        if not isinstance(study, Study):
            raise ValueError("it takes a study")
        origin = recording.origin + f" It is {OUTDATED}." * recording.study_is_outdated(
            lesson, study
        )
        findings = html.escape(json.dumps({"data": recording.data["data"], "origin": origin}))
        return f'<div hidden data-study="{name}" data-findings="{findings}"></div>'

    def _open(self, name: str) -> tuple[Lesson, Ladder | Study, Recording]:
        number, group = name.split("/")
        lesson = self._lessons[number]
        recording = recordings.load(lesson, group)
        self._opened.append(recording)
        return lesson, lesson.select([group])[0], recording

    def _time(self, name: str) -> tuple[float, bool]:
        """In µs, and whether it is older than its source."""
        place, _, entry = name.rpartition("/")
        lesson, group, recording = self._open(place)
        for case in group.yardstick:
            if case.case == entry and (row := recording.yardstick(case)):
                return row["us"], recordings.yardstick_is_outdated(row, case)
        if isinstance(group, Study):
            return recording.data["data"]["us"][entry], recording.study_is_outdated(lesson, group)
        times = {step["name"]: step["us"] for step in recording.data["steps"]}
        return times[entry], entry in recording.outdated_steps(lesson, group)
