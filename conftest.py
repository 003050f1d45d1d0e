"""How pytest runs the tests and the notebooks side by side."""

import os
import tempfile

import pytest


def pytest_configure(config: pytest.Config) -> None:
    """A notebook runs in its own folder, and must import this checkout's hpclab from there.

    What the tests pass is kept out of the learner's progress.
    """
    state = tempfile.TemporaryDirectory()
    config.add_cleanup(state.cleanup)
    os.environ["XDG_STATE_HOME"] = state.name
    folders = [str(config.rootpath), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, folders)))


def pytest_xdist_auto_num_workers(config: pytest.Config) -> int:
    """Two processes for the whole suite. A few chosen tests are done sooner without them."""
    return 0 if config.option.file_or_dir or config.option.keyword else 2


def pytest_itemcollected(item: pytest.Item) -> None:
    """A notebook's cells share one kernel, so they go to one process, in order."""
    if item.path.suffix == ".ipynb":
        item.add_marker(pytest.mark.xdist_group(item.path.stem))
