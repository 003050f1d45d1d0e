"""hpclab as a user gets it: from a wheel, an sdist or a git URL, and from a clone with uv."""

import importlib.metadata
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from hpclab.course import recordings
from hpclab.course.copying import lesson_files
from hpclab.course.lessons import Lesson
from tests import uv

# One process runs them all, so that torch is installed once.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("installing")]

ROOT = Path(__file__).resolve().parents[1]
LESSON = Lesson(ROOT / "lessons" / "01_elementwise")
RELU = "import hpclab, torch; print(hpclab.relu(torch.tensor([-1.0, 2.0])).tolist())"


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    """Each way to install the working tree as it is now."""
    folder = tmp_path_factory.mktemp("distributions")
    clone = folder / "clone"
    listing = uv.run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    )
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message=Snapshot"]):
        uv.run("git", *settings, *command, cwd=clone)
    uv.run(uv.program(), "build", "--wheel", "--sdist", f"--out-dir={folder}", cwd=clone)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{clone.as_uri()}"}


@pytest.fixture(scope="module")
def shared_environment(tmp_path_factory):
    environment = uv.Environment(tmp_path_factory.mktemp("user") / "venv")
    yield environment
    shutil.rmtree(environment.folder)  # gigabytes, where uv could not link to its cache


@pytest.fixture
def install(shared_environment, distributions):
    """Leave just hpclab and what it asks for. Its torch is this one, which uv has in its cache."""

    def install(kind, extras=""):
        torch = f"torch=={importlib.metadata.version('torch').partition('+')[0]}"
        hpclab = f"hpclab{extras} @ {distributions[kind]}"
        shared_environment.install("--exact", "--reinstall-package=hpclab", hpclab, torch)
        return shared_environment

    return install


def hpclab(environment, *arguments, cwd, status=0):
    return uv.run(environment.folder / "bin" / "hpclab", *arguments, cwd=cwd, status=status)


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_installed_package_runs_a_lesson_and_copies_the_course(install, kind, tmp_path):
    environment = install(kind, "[cu12]")
    said = hpclab(environment, "run", "01", cwd=tmp_path)
    for ladder in LESSON.ladders:
        assert f"{ladder.name}: all {len(ladder.steps)} steps agree" in said
    hpclab(environment, "init", "my course", cwd=tmp_path)
    assert lesson_files(tmp_path / "my course") == lesson_files(ROOT / "lessons")


def test_the_hosted_notebooks_cell_keeps_the_torch_and_cupy_that_are_there(
    shared_environment, distributions, tmp_path
):
    host = shared_environment
    theirs = [
        f"{name}=={importlib.metadata.version(name).partition('+')[0]}"
        for name in ("torch", "cupy-cuda12x")
    ]
    host.install("--exact", "pip", "ipython", *theirs)
    (cell,) = re.findall(
        r"^```ipython\n(.*?)^```", (ROOT / "README.md").read_text(), re.DOTALL | re.M
    )
    answer = f"input = lambda _: {distributions['git'].removeprefix('git+')!r}\n"
    path = (
        f"import os; os.environ['PATH'] = {str(host.python.parent)!r} + ':' + os.environ['PATH']\n"
    )
    (tmp_path / "cell.ipy").write_text(answer + path + cell)
    assert "No faults" in uv.run(host.python, "-m", "IPython", "cell.ipy", cwd=tmp_path)

    installed = uv.run(host.python, "-m", "pip", "freeze", cwd=tmp_path).split()
    assert [each for each in installed if each.startswith(("torch=", "cupy"))] == sorted(theirs)
    assert "steps agree" in hpclab(host, "run", "01", "relu", cwd=tmp_path / "course")


def test_with_no_extra_the_recording_shows_and_the_named_command_mends_the_rest(install, tmp_path):
    environment = install("wheel")
    environment.pip("uninstall", "cuda-bindings")  # a torch for CUDA brings it; others do not
    said = hpclab(environment, "run", "01", cwd=tmp_path)
    assert said.count("Recorded on an NVIDIA H100") == len(LESSON.ladders)
    for ladder in LESSON.ladders:
        steps = recordings.load(LESSON, ladder.name).data["steps"]
        assert all(f"{step['us']:,.1f}" in said for step in steps)

    said = hpclab(environment, "refresh", "01", cwd=tmp_path, status=2)
    assert re.search(r"pip install .*nbclient", said) and "Traceback" not in said
    said = uv.run(environment.python, "-c", RELU, cwd=tmp_path, status=1)
    (packages,) = re.findall(r"^ +(?:uv )?pip install (.*cupy-cuda12x.*)$", said, re.MULTILINE)
    assert f"$ uv pip install {packages}" in hpclab(environment, "doctor", cwd=tmp_path, status=1)

    environment.install(*shlex.split(packages))
    assert "[0.0, 2.0]" in uv.run(environment.python, "-c", RELU, cwd=tmp_path)
    assert "No faults" in hpclab(environment, "doctor", cwd=tmp_path)


def test_jupyterlab_starts_and_serves_the_lesson(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    command = [uv.program(), "run", "jupyter", "lab", "lessons"]
    command += ["--no-browser", "--ip=127.0.0.1", f"--port={port}", "--port-retries=0"]
    command += ["--allow-root"] * (os.geteuid() == 0)
    folders = {f"JUPYTER_{name}_DIR": str(tmp_path) for name in ("CONFIG", "DATA", "RUNTIME")}
    variables = os.environ | folders | {"JUPYTER_TOKEN": "lesson", "UV_NO_SYNC": "1"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        with direct.open(f"http://127.0.0.1:{port}/{path}?token=lesson", timeout=60) as response:
            return response.read().decode()

    server = subprocess.Popen(command, cwd=ROOT, env=variables, start_new_session=True)
    try:
        for _ in range(240):
            try:
                get("api")
                break
            except urllib.error.URLError:
                assert server.poll() is None, "JupyterLab ended"
                time.sleep(0.5)
        assert "<title>JupyterLab</title>" in get("lab")
        notebook = json.loads(get("api/contents/01_elementwise/elementwise.ipynb"))["content"]
        kernels = json.loads(get("api/kernelspecs"))["kernelspecs"]
        assert notebook["cells"] and notebook["metadata"]["kernelspec"]["name"] in kernels
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
