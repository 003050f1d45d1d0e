"""Write the CUDA reference from the comments and declarations of the headers and the kernels."""

import itertools
import re
import textwrap
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from hpclab.course.display import code_block
from hpclab.course.lessons import all_lessons
from hpclab.runtime.source import read_text

_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[{}();]""", re.DOTALL)
_DIRECTIVE = re.compile(r"^(?:#(?:.*\\\n)*.*|// clang-format.*|\}?\s*(?:// )?namespace.*)\n", re.M)
_PRIVATE = re.compile(r"\n+ private:\n.*?(?=\n\};)", re.DOTALL)
_KERNEL = re.compile(r"(?:^//.*\n)*(?:^template(?:.+\n)+?)?^.*__global__[^;]*;", re.MULTILINE)


def on_files(files: Files, config: MkDocsConfig) -> None:
    root = Path(config.docs_dir).parent
    pages = {"headers": _headers(root), "kernels": _kernels(root)}
    for name, parts in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content="\n\n".join(parts)))


def library_kernels(lesson: Path) -> list[Path]:
    """The files that are no numbered step, and that an operator names."""
    operators = (lesson.parents[1] / "hpclab" / "ops").rglob("*.py")
    named = set(re.findall(r"\b[a-z]\w*\.cu\b", "".join(map(read_text, operators))))
    return [path for path in sorted((lesson / "kernels").rglob("*.cu")) if path.name in named]


def without_bodies(code: str) -> str:
    """Each function's body becomes a semicolon. Those of classes, and initial values, stay."""
    kept, since, depth, parentheses, is_function = [], 0, 0, 0, False
    for token in _TOKEN.finditer(code):
        if depth:
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            since = token.end()
            continue
        parentheses += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] in "{};" and not parentheses:
            before = code[since : token.start()]
            statement = re.sub(r"//.*", "", before)
            is_function = token[0] == "{" and bool(
                re.search(r"__(device|global)__[^=]*\(", statement, re.DOTALL)
            )
            if is_function:  # a constructor's initializers go with its body
                kept.append(re.sub(r"\)\s+: \w+\(.*", ")", before, flags=re.DOTALL).rstrip() + ";")
            else:
                kept.append(before + token[0])
            depth, since = int(is_function), token.end()
    return "".join([*kept, code[since:]])


def _headers(root: Path) -> list[str]:
    parts = [
        "# Device headers",
        "Any kernel that [`hpclab.Module`](../kernels.md) compiles can include these, as "
        "`<hpclab/pack.cuh>`. Their names are in the namespace `hpclab`.",
    ]
    for path in sorted((root / "hpclab" / "include" / "hpclab").glob("*.cuh")):
        summary, code = _split(path)
        parts += [f"## {path.name}", summary, _link(root, path)]
        if "#define" not in code:  # macros declare nothing that reads well
            parts.append(code_block(_declarations(code)).text)
    return parts


def _kernels(root: Path) -> list[str]:
    parts = [
        "# Library kernels",
        "These are the files that the operators compile. `hpclab.kernels_of` tells which of them "
        "a call would launch. One that declares no kernel holds functions for another's.",
    ]
    for lesson in all_lessons(root / "lessons"):
        parts.append(f"## Lesson {lesson.number}: {lesson.topic}")
        for path in library_kernels(lesson.folder):
            summary, code = _split(path)
            name = path.relative_to(lesson.folder / "kernels").as_posix()
            parts += [f"### {name}", summary, _link(root.resolve(), path)]
            if kernels := _KERNEL.findall(_declarations(code)):
                parts.append(code_block("\n\n".join(kernels)).text)
    return parts


def _split(path: Path) -> tuple[str, str]:
    """A file's opening comment as Markdown, and the rest."""
    lines = read_text(path).splitlines()
    comment = list(itertools.takewhile(lambda line: line.startswith("//"), lines))
    text = "\n".join(line[3:] for line in comment).replace("\nNeeds:", "\n\nNeeds:")
    return "\n\n".join(map(_paragraph, text.split("\n\n"))), "\n".join(lines[len(comment) :]) + "\n"


def _paragraph(text: str) -> str:
    if "\n  " in f"\n{text}":  # a formula or a table
        return code_block(textwrap.dedent(text), "text").text
    pieces = text.replace("\n", " ").split("`")
    pieces[::2] = [re.sub(r"[<>&*\[\]$_]", lambda c: f"&#{ord(c[0])};", p) for p in pieces[::2]]
    return "`".join(pieces)


def _declarations(code: str) -> str:
    bare = _PRIVATE.sub("", without_bodies(_DIRECTIVE.sub("", code)))
    return re.sub(r"\n{3,}", "\n\n", bare).strip()


def _link(root: Path, path: Path) -> str:
    return f"[Source](../../{path.relative_to(root).as_posix()})"
