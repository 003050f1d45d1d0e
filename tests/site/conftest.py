"""The real site, built strictly, and a tab of Chromium on it."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", f"--site-dir={folder}"]
    variables = os.environ | {"HPCLAB_REPOSITORY": "file:///srv/hpclab.git"}
    subprocess.run(command, cwd=ROOT, env=variables, check=True)
    return folder


@pytest.fixture(scope="session")
def address(folder):
    """The site under a folder of its host, as on GitHub Pages."""
    handler = functools.partial(QuietHandler, directory=folder.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{folder.name}/"
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright  # collecting the tests must not need it

    found = filter(None, map(shutil.which, ["chromium", "google-chrome", "chromium-browser"]))
    program = next(found, None)
    assert program, "these tests need Chromium on the PATH"
    offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=offline)


@pytest.fixture
def page(browser, address):
    """A tab that must raise no error, miss no file and ask no other host for anything."""
    tab, faults = browser.new_page(base_url=address), []

    def note_request(request):
        if not request.url.startswith((address, "data:", "blob:")):
            faults.append(request.url)

    tab.on("request", note_request)
    tab.on("response", lambda response: response.status < 400 or faults.append(response.url))
    tab.on("pageerror", faults.append)
    tab.on("console", lambda message: message.type != "error" or faults.append(message.text))
    yield tab
    tab.close()
    assert not faults
