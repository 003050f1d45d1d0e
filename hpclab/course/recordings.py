"""Recordings: a JSON file of measurements for each ladder or study, and where they came from."""

import datetime
import json
import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import hpclab
from hpclab.course import fingerprints
from hpclab.course.ladder import Ladder, Study, Yardstick
from hpclab.course.lessons import Lesson
from hpclab.runtime.files import write_atomically
from hpclab.runtime.toolkit import toolkit

FORMAT = 1
SHIPPED = "h100"
REPLAY = "HPCLAB_RECORDING"  # an environment variable: show this recording, even with a GPU
OUTDATED = "older than its source"


class RecordingError(ValueError):
    """A recording is missing or cannot be read."""


@dataclass(frozen=True)
class Recording:
    data: dict[str, Any]
    live: bool = False  # measured by this process, not read from a file

    @property
    def origin(self) -> str:
        """The sentence that goes with each figure."""
        return origin_of([self])

    def gbps(self, us: float) -> float:
        return self.data["bytes"] / us / 1e3

    def tflops(self, us: float) -> float:
        return self.data["flops"] / us / 1e6

    @property
    def unit(self) -> str:
        """What `tflops` is called."""
        return self.data.get("unit", "TFLOP/s")

    @property
    def step_names(self) -> list[str]:
        return [step["name"] for step in self.data["steps"]]

    @property
    def fastest_peer(self) -> str | None:
        peers = self.data["peers"]
        return min(peers, key=lambda name: peers[name]["us"], default=None)

    def outdated_steps(self, lesson: Lesson, ladder: Ladder) -> set[str]:
        """The recorded steps whose code or launch has changed since, or that are gone."""
        now = fingerprints.of_ladder(lesson, ladder)
        return {s["name"] for s in self.data["steps"] if now.get(s["name"]) != s["fingerprint"]}

    def study_is_outdated(self, lesson: Lesson, study: Study) -> bool:
        return self.data["fingerprint"] != fingerprints.of_study(lesson, study)

    def yardstick(self, case: Yardstick) -> dict[str, Any] | None:
        return next((row for row in self.data["yardstick"] if row["case"] == case.case), None)


def origin_of(several: Iterable[Recording]) -> str:
    """A sentence for each GPU, with its first date and its last."""
    dates: dict[str, set[str]] = {}
    for each in several:
        gpu = each.data["gpu"]
        article = "an" if gpu.startswith("NVIDIA") else "a"
        where = f"{'Measured live' if each.live else 'Recorded'} on {article} {gpu}"
        dates.setdefault(where, set()).add(each.data["date"])
    return " ".join(
        f"{where}, {' to '.join(sorted({min(days), max(days)}))}." for where, days in dates.items()
    )


def yardstick_is_outdated(row: dict[str, Any], case: Yardstick) -> bool:
    return row["fingerprint"] != fingerprints.of_launches(fingerprints.yardstick_launches(case))


def speed(row: dict[str, Any]) -> float:
    """A yardstick's fastest peer's time over ours."""
    return min(row["peers"].values()) / row["us"]


def heading(name: str, device: torch.device) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "name": name,
        "gpu": torch.cuda.get_device_name(device),
        "driver": driver_version(),
        "versions": {
            "hpclab": hpclab.__version__,
            "torch": str(torch.__version__),
            "nvrtc": "{}.{}".format(*toolkit().version),
        },
        "date": datetime.date.today().isoformat(),
        "yardstick": [],
    }


def driver_version() -> str | None:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.partition("\n")[0].strip() or None


def gpu_label(name: str) -> str:
    """A folder's name for a GPU: "NVIDIA GeForce RTX 4090" gives "rtx-4090"."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    noise = re.compile(r"nvidia|geforce|tesla|gpu|\d+gb|hbm\d\w*|sxm\d?")
    return "-".join(word for word in words if not noise.fullmatch(word)) or "gpu"


def save(folder: Path, data: dict[str, Any]) -> None:
    text = json.dumps(data, indent=1, allow_nan=False) + "\n"
    write_atomically(folder / f"{data['name']}.json", text.encode())


def load(lesson: Lesson, name: str, results: str = SHIPPED) -> Recording:
    path = lesson.folder / "results" / results / f"{name}.json"
    remedy = f"`hpclab record {lesson.number} {name}` makes one on a GPU"
    try:
        data = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise RecordingError(f"there is no recording {path}; {remedy}") from None
    except ValueError as error:
        raise RecordingError(f"{path} is damaged ({error}); {remedy}") from None
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise RecordingError(f"{path} has format {version}, which needs a newer hpclab")
    complete = version == FORMAT and {"gpu", "date", "yardstick"} <= set(data)
    if not complete or not {"steps", "data"} & set(data):
        raise RecordingError(f"{path} is not a recording; {remedy}")
    return Recording(data)


def must_measure(device: torch.device) -> bool:
    """Whether a notebook's figures are measured as it runs."""
    return device.type == "cuda" and not os.environ.get(REPLAY)


def replayed(lesson: Lesson, name: str) -> Recording:
    """The recording that a notebook shows when it does not measure."""
    return load(lesson, name, os.environ.get(REPLAY) or SHIPPED)
