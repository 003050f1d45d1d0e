"""Write the reference pages from the `__all__` lists, for mkdocstrings to fill in."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import hpclab
import hpclab.course
from hpclab.course.views import LadderView, LessonView
from hpclab.runtime import Kernel


def on_files(files: Files, config: MkDocsConfig) -> None:
    public = _names(hpclab)
    families = {name: each for name, each in public.items() if isinstance(each, ModuleType)}
    del families["nn"]
    operators = [
        "# Operator reference",
        "An operator is `hpclab.<name>`, and also `hpclab.<family>.<name>`. "
        "`define`, which makes new ones, is only in its family. "
        "[Operators](../operators.md) says what holds for all of them.",
    ]
    for name, family in families.items():
        operators += [f"## hpclab.{name}", family.__doc__ or "", *_entries(_names(family))]
    covered = {name for family in families.values() for name in _names(family)} | {*families, "nn"}
    rest = {name: each for name, each in public.items() if name not in covered}
    for_models = {
        name: each for name, each in rest.items() if each.__module__.startswith("hpclab.nn")
    }
    rest = {name: each for name, each in rest.items() if name not in for_models}
    modules = _names(hpclab.nn)
    nn = [
        "# Modules and models",
        "[Models](../models.md) shows these in use.",
        "## hpclab",
        *_entries(for_models),
        "## hpclab.nn",
        *_entries({name: each for name, each in modules.items() if name not in for_models}),
    ]
    runtime = [
        "# Runtime reference",
        "[Your own kernels](../kernels.md) shows these in use.",
        "## hpclab",
        *_entries(rest),
        "## What `get_function` returns",
        *_entries({"Kernel": Kernel}),
    ]
    course = [
        "# Course reference",
        hpclab.course.__doc__ or "",
        "## hpclab.course",
        *_entries(_names(hpclab.course)),
        "## What `lesson` returns",
        *_entries({"LessonView": LessonView, "LadderView": LadderView}),
    ]
    pages = {"operators": operators, "nn": nn, "runtime": runtime, "course": course}
    for name, parts in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content="\n\n".join(parts)))


def _names(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in getattr(module, "__all__", ())}


def _entries(objects: Mapping[str, Any]) -> list[str]:
    return [f"::: {each.__module__}.{each.__qualname__}" for each in objects.values()]
