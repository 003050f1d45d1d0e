"""Make the home page from the README, and a page of each notebook from its saved outputs.

Both are written in CommonMark, for GitHub and JupyterLab, and MkDocs reads lists and HTML by other
rules. So markdown-it renders them. MkDocs sees only the headings, for its table of contents, and a
slot for the HTML between each two.
"""

import base64
import hashlib
import html
import json
import logging
import re
from pathlib import Path
from typing import Any

import nbformat
import pygments
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

log = logging.getLogger("mkdocs.hooks.notebooks")

_SLOT = re.compile(r'<div data-slot="(\w+)"></div>')
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_QUESTION = re.compile(r"(?<=^repository = )input\(.*\)$", re.MULTILINE)
_slots: dict[str, str] = {}


def on_files(files: Files, config: MkDocsConfig) -> None:
    root = Path(config.docs_dir).parent
    _slots.clear()
    home = (root / "README.md").read_text("utf-8")
    if address := config.extra["repository"]:
        home = _QUESTION.sub(lambda _: json.dumps(address), home)
    files.append(File.generated(config, "index.md", content=_prose(home)))
    pages = []
    for path in sorted(root.glob("lessons/[0-9][0-9]_*/*.ipynb")):
        uri = path.relative_to(root).with_suffix(".md").as_posix()
        page = NotebookPage(path)
        files.append(File.generated(config, uri, content=page.markdown))
        for name, data in page.images.items():
            files.append(File.generated(config, f"{uri.rpartition('/')[0]}/{name}", content=data))
        pages.append(uri)
    next(entry for entry in config["nav"] if "Lessons" in entry)["Lessons"] = pages


def on_page_content(content: str, **_: Any) -> str:
    return _SLOT.sub(lambda slot: _slots[slot[1]], content)


class NotebookPage:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.images: dict[str, bytes] = {}
        self.markdown = "\n\n".join(map(self._cell, nbformat.read(path, as_version=4).cells))

    def _cell(self, cell: Any) -> str:
        if cell.cell_type == "markdown":
            return _prose(cell.source)
        if cell.cell_type != "code" or not cell.source.strip():
            return ""
        code = _highlight(cell.source, "cpp" if cell.source.startswith("%%cuda") else "python")
        outputs = "".join(f'<div class="output">{self._output(o)}</div>' for o in cell.outputs)
        return _slot(f'<div class="cell">{code}{outputs}</div>')

    def _output(self, output: Any) -> str:
        if output.output_type == "stream":
            return _plain(output.text)
        if output.output_type == "error":
            return _plain(f"{output.ename}: {output.evalue}")
        if "image/png" in output.data:
            return self._image(output)
        if "text/markdown" in output.data:
            return _COMMONMARK.render(output.data["text/markdown"])
        if "text/html" in output.data:
            return output.data["text/html"]
        return _plain(output.data.get("text/plain", ""))

    def _image(self, output: Any) -> str:
        data = base64.b64decode(output.data["image/png"])
        name = f"{self._path.stem}-{hashlib.sha256(data).hexdigest()[:12]}.png"
        self.images[name] = data
        alt = output.metadata.get("image/png", {}).get("alt", "")
        if not alt:
            log.warning("%s has a picture without alt text: show it as a Picture", self._path.name)
        return f'<a href="{name}"><img src="{name}" alt="{html.escape(alt)}"></a>'


def _prose(text: str) -> str:
    """Markdown for MkDocs: the headings of `text`, and a slot for each stretch between them."""
    tokens = _COMMONMARK.parse(text)

    def stretch(start: int, stop: int) -> str:
        return _slot(_COMMONMARK.renderer.render(tokens[start:stop], _COMMONMARK.options, {}))

    parts, start = [], 0
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0:
            parts += [
                stretch(start, index),
                f"{'#' * int(token.tag[1])} {tokens[index + 1].content}",
            ]
            start = index + 3  # past the heading's text and its closing tag
    return "\n\n".join([*parts, stretch(start, len(tokens))])


def _slot(content: str) -> str:
    if not content:
        return ""
    key = hashlib.sha256(content.encode()).hexdigest()
    _slots[key] = content
    return f'<div data-slot="{key}"></div>'


def _plain(text: str) -> str:
    return f"<pre><code>{html.escape(_COLOUR_CODE.sub('', text).rstrip())}</code></pre>"


def _highlight(code: str, language: str) -> str:
    try:
        lexer = get_lexer_by_name("cpp" if language == "cuda" else language)
    except ClassNotFound:
        lexer = get_lexer_by_name("text")
    return pygments.highlight(code, lexer, HtmlFormatter(wrapcode=True))


def _commonmark() -> MarkdownIt:
    def fence(_: Any, tokens: Any, index: int, *__: Any) -> str:
        return _highlight(tokens[index].content, tokens[index].info.partition(" ")[0])

    def maths(_: Any, tokens: Any, index: int, *__: Any) -> str:
        """As pymdownx.arithmatex marks it, for the maths hook."""
        start, end = "()" if tokens[index].type == "math_inline" else "[]"
        return (
            rf'<span class="arithmatex">\{start}{html.escape(tokens[index].content)}\{end}</span>'
        )

    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.use(dollarmath_plugin, allow_labels=False, allow_space=False, double_inline=True)
    parser.add_render_rule("fence", fence)
    for rule in ("math_inline", "math_inline_double", "math_block"):
        parser.add_render_rule(rule, maths)
    return parser


_COMMONMARK = _commonmark()
