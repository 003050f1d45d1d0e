"""The `hpclab` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

import hpclab
from hpclab.course import check_command, commands, copying, doctor
from hpclab.course.checking import WrongResultError
from hpclab.course.profiler import ProfilerError
from hpclab.runtime import cpu

# What bad input, a missing package or a faulty kernel raises. Anything else is a bug of ours.
_EXPECTED = (
    ValueError,
    OSError,
    ImportError,
    ProfilerError,
    WrongResultError,
    hpclab.CompileError,
    hpclab.KernelError,
    torch.OutOfMemoryError,
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hpclab", description="A CUDA course and its operators.")
    parser.add_argument("--version", action="version", version=f"hpclab {hpclab.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, lesson: bool = False) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=summary, description=summary)
        if lesson:
            sub.add_argument("lesson", metavar="LESSON", help="its number, such as 01")
        return sub

    sub = command("doctor", "say what is installed, and how to mend what is missing")
    sub.set_defaults(run=lambda args: doctor.run())

    sub = command("init", "copy the lessons into a folder; no file of yours is overwritten")
    sub.add_argument("directory", metavar="DIR", type=Path)
    sub.set_defaults(run=lambda args: copying.init(args.directory))

    sub = command("run", "check a lesson's ladders, and time them or show the recording", True)
    sub.add_argument("names", metavar="LADDER", nargs="*", help="only these")
    sub.set_defaults(run=lambda args: commands.run(args.lesson, args.names))

    sub = command("check", "check an exercise, or list them with your progress")
    check_command.add_arguments(sub)
    sub.set_defaults(run=check_command.run)

    sub = command("bench", "time the operators beside PyTorch; exit with 1 if one is under its bar")
    sub.add_argument("cases", metavar="CASE", nargs="*", help="a case, a lesson, or `emulator`")
    sub.set_defaults(run=lambda args: commands.bench(args.cases))

    sub = command("record", "measure a lesson on this GPU, into results/my-<gpu>", True)
    sub.add_argument("names", metavar="LADDER", nargs="*", help="only these, and no notebook")
    sub.add_argument("--publish", action="store_true", help="replace the shipped H100 recording")
    sub.set_defaults(run=lambda args: commands.record(args.lesson, args.names, args.publish))

    sub = command("refresh", "run a lesson's notebook on the shipped recording, and save it", True)
    sub.set_defaults(run=lambda args: commands.refresh(args.lesson))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    cpu.skip_notice()  # each command says where it runs
    try:
        return args.run(args)
    except _EXPECTED as error:
        print(f"hpclab: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
