"""Run a notebook, and save it with its outputs."""

import os
import re
from pathlib import Path
from typing import Any

import torch

from hpclab.course import recordings
from hpclab.runtime.extras import require
from hpclab.runtime.files import write_atomically

# Marks a cell whose saved output needs a GPU. Every other figure comes from a recording.
GPU_TAG = "gpu"

_PURPOSE = "Running a notebook"
_CELL_TIMEOUT_S = 900


def execute(path: Path, results: str = recordings.SHIPPED) -> Any:
    """The notebook, run from the top. It shows the recording `results` in place of measuring."""
    nbclient = require("nbclient", _PURPOSE, "course")
    notebook = _read(path)
    client = nbclient.NotebookClient(
        notebook, timeout=_CELL_TIMEOUT_S, record_timing=False, coalesce_streams=True
    )
    try:
        client.execute(cwd=str(path.parent), env=os.environ | {recordings.REPLAY: results})
    except nbclient.exceptions.CellExecutionError as error:
        words = re.sub(r"\x1b\[[\d;]*m", "", str(error))
        raise ValueError(f"{path} was not saved. {words}") from None
    return notebook


def refresh(path: Path) -> None:
    """Bring the saved outputs up to date. Without a GPU, those that need one stay as they are."""
    notebook = execute(path)
    if not torch.cuda.is_available():
        for cell, saved in zip(notebook.cells, _read(path).cells, strict=True):
            if GPU_TAG in cell.metadata.get("tags", ()):
                cell.outputs = saved.outputs
                for output in cell.outputs:
                    if "execution_count" in output:
                        output.execution_count = cell.execution_count
    save(notebook, path)


def save(notebook: Any, path: Path) -> None:
    text = require("nbformat", _PURPOSE, "course").writes(notebook) + "\n"
    write_atomically(path, text.encode())


def _read(path: Path) -> Any:
    return require("nbformat", _PURPOSE, "course").reads(path.read_text("utf-8-sig"), as_version=4)
