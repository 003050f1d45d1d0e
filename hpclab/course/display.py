"""What a cell shows: Markdown and pictures, which JupyterLab, the site and nbval all read alike."""

import base64
import contextlib
import html
import io
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any


def escape(text: str) -> str:
    """Text that stays text in Markdown: `a < b && c` is no markup."""
    return re.sub(r"[&<>|*`$\\\[\]]|\b_|_\b", lambda match: f"&#{ord(match[0])};", text)


def number(value: float) -> str:
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.3g}" if abs(value) < 1 else f"{value:#.3g}".rstrip(".")


@dataclass(frozen=True, repr=False)
class Markdown:
    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return self.text


def code_block(code: str, language: str = "c++") -> Markdown:
    """JupyterLab does not know C++ by the name "cpp"."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return Markdown(f"{fence}{language}\n{code.rstrip()}\n{fence}")


class Diff(Markdown):
    """A fenced diff. JupyterLab would not colour that, so it has HTML as well."""

    def _repr_html_(self) -> str:
        shades = {"+": "rgba(0, 158, 115, 0.22)", "-": "rgba(213, 94, 0, 0.2)"}
        lines = [
            f'<span style="background-color: {shades[line[0]]}">{line}</span>'
            if line[0] in shades
            else line
            for line in html.escape(self.text).splitlines()[1:-1]
        ]
        return "<pre><code>" + "\n".join(lines) + "</code></pre>"


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of text and numbers. The `note` says where the figures came from."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | float]]
    note: str = ""

    def _cells(self) -> list[list[str]]:
        return [[c if isinstance(c, str) else number(c) for c in row] for row in self.rows]

    def _numeric(self) -> list[bool]:
        """Whether each column holds figures, which line up on the right."""
        figure = re.compile(r"[-+]?[\d.,]+(e[-+]\d+)?[%×]?|")
        columns = zip([""] * len(self.columns), *self._cells(), strict=True)
        return [all(figure.fullmatch(cell) for cell in column) for column in columns]

    def __repr__(self) -> str:
        lines = [list(self.columns), *self._cells()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        formats = [
            (">" if n else "<") + str(w) for n, w in zip(self._numeric(), widths, strict=True)
        ]
        text = ["  ".join(map(format, line, formats)).rstrip() for line in lines]
        return "\n".join([*text, self.note]).rstrip()

    def _repr_markdown_(self) -> str:
        rule = ["--:" if numeric else ":--" for numeric in self._numeric()]
        head, *body = [list(map(escape, line)) for line in (self.columns, *self._cells())]
        table = "\n".join(f"| {' | '.join(line)} |" for line in (head, rule, *body))
        return f"{table}\n\n*{escape(self.note)}*" if self.note else table


@dataclass(frozen=True, repr=False)
class Picture:
    """A matplotlib figure as a PNG, with the words that stand for it."""

    png: bytes
    alt: str

    @classmethod
    def of(cls, figure: Any, alt: str) -> "Picture":
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=110, metadata={"Software": None})
        return cls(image.getvalue(), alt)

    def __repr__(self) -> str:
        return self.alt

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        data = {"image/png": base64.b64encode(self.png).decode(), "text/plain": self.alt}
        return data, {"image/png": {"alt": self.alt}}


@contextlib.contextmanager
def progress(text: str) -> Iterator[None]:
    """Say what is taking time: in a notebook until it is done, and elsewhere on stderr."""
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        print(f"{text} ...", file=sys.stderr, flush=True)
        yield
        return
    print(f"{text} ...", flush=True)
    try:
        yield
    finally:
        ipython.display.clear_output()
