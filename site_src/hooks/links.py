"""Make relative links work on the site as they do in a clone.

A link to a notebook, a guide or the README leads to its page. Any other file or folder that is
linked to gets a page under `source/`. A link that leads nowhere is a warning.
"""

import html
import logging
import os
import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from markdown.extensions.toc import slugify
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

from hpclab.course.copying import lesson_files
from hpclab.course.display import code_block, escape
from hpclab.runtime.source import read_text

log = logging.getLogger("mkdocs.hooks.links")

_ADDRESS = re.compile(r'(<(?:a|img)\b[^>]*?\s(?:href|src)=")([^"]*)"')
# Whatever may be a link's target in Markdown, in HTML, or in a notebook's JSON.
_TARGET = re.compile(r'(?:\]\(|\]: |(?:href|src)=\\?")([\w./%-]+)')
_LANGUAGES = {".cu": "cpp", ".cuh": "cpp", ".py": "python", ".json": "json", ".toml": "toml"}
_PICTURES = (".png", ".svg", ".jpg", ".gif")

_pages: dict[Path, File] = {}  # by their place in the repository


def on_files(files: Files, config: MkDocsConfig) -> None:
    docs = Path(config.docs_dir).resolve()
    root = docs.parent
    _pages.clear()
    _pages.update({docs / file.src_uri: file for file in files})
    for file in files.documentation_pages():
        notebook = (root / file.src_uri).with_suffix(".ipynb")
        if notebook.is_file():
            _pages[notebook] = _pages[notebook.parent] = file
    _pages[root / "README.md"] = _pages[docs / "index.md"]

    def add(path: Path) -> None:
        if path in _pages or not path.exists() or root not in path.parents:
            return
        name = path.relative_to(root).as_posix()
        uri = "source/" + name.replace("/.", "/").lstrip(".")  # web hosts leave out dot files
        content: str | bytes
        if path.suffix in _PICTURES:
            content = path.read_bytes()
        elif path.is_dir():
            members = [member.as_posix() for member in lesson_files(path)]
            listing = "\n".join(f"- [`{member}`]({member})" for member in members)
            uri, content = f"{uri}/index.md", _page(f"{name}/", listing)
            for member in members:
                add(path / member)
        else:
            code = code_block(read_text(path), _LANGUAGES.get(path.suffix, "text"))
            uri, content = f"{uri}.md", _page(name, code.text)
        file = File.generated(config, uri, content=content, inclusion=InclusionLevel.NOT_IN_NAV)
        _pages[path] = file
        files.append(file)

    for path, file in list(_pages.items()):
        if docs in path.parents and file.is_documentation_page():
            text = file.content_string  # an earlier hook may have written it
        elif path.suffix in (".md", ".ipynb") and path.is_file():
            text = path.read_text("utf-8")
        else:
            continue
        for target in _TARGET.findall(text):
            add(_resolve(path.parent, target))


def on_page_content(content: str, page: Page, files: Files, **_: Any) -> str:
    places = [path for path, file in _pages.items() if file is page.file]
    source = next((path for path in places if path.exists()), places[0])
    folder = source if source.is_dir() else source.parent
    built = {file.dest_uri for file in files}

    def rewrite(link: re.Match[str]) -> str:
        url = urlsplit(html.unescape(link[2]))
        if url.scheme or url.netloc:
            return link[0]
        path = _resolve(folder, url.path) if url.path else source
        fragment = url.fragment
        if path.suffix == ".ipynb":  # JupyterLab's anchors keep capitals and punctuation
            fragment = slugify(unquote(fragment), "-")
        if path in _pages:
            address = _pages[path].url_relative_to(page.file) if url.path else ""
            return f'{link[1]}{address}{"#" * bool(fragment)}{html.escape(fragment)}"'
        if posixpath.normpath(posixpath.join(page.url, "..", unquote(url.path))) not in built:
            log.warning("%s links to %s, which does not exist", source.name, link[2])
        return link[0]

    return _ADDRESS.sub(rewrite, content)


def _resolve(folder: Path, target: str) -> Path:
    return Path(os.path.normpath(folder / unquote(target)))


def _page(title: str, body: str) -> str:
    settings = "---\nsearch: {exclude: true}\nhide: [toc]\n---"
    return f"{settings}\n\n# {escape(title)} {{ .path }}\n\n{body}\n"
