"""The `%%cuda` cell magic."""

import keyword
import re
from typing import Any

from hpclab.course.exercise import find_exercise
from hpclab.course.exercise_views import ExerciseView
from hpclab.course.grading import Verdict
from hpclab.course.settings import under
from hpclab.runtime import Kernel, Module, cpu

_CELL = "<cell>"  # what messages call a cell's source
_USAGE = "use %%cuda, %%cuda NAME or %%cuda --check EXERCISE"
_PROBE = "hpclab_cell_probe"


def load_ipython_extension(ipython: Any) -> None:
    """Register `%%cuda`. IPython calls this for `%load_ext hpclab.course`."""
    from IPython.core.error import UsageError

    def cuda(line: str, cell: str) -> Verdict | None:
        """Compile CUDA C++, and bind each kernel that is no template to a variable of its name.

        %%cuda                    the kernels
        %%cuda NAME               also the hpclab.Module, for NAME.get_function("add<float>")
        %%cuda --check EXERCISE   also check the cell as an answer to an exercise
        """
        try:
            name, exercise = _options(line)
            verdict = target = None
            if exercise:
                lesson, task = find_exercise(exercise)
                verdict, target = ExerciseView(lesson, task)._judge(_module(cell)), task.target
            if verdict is None or verdict.reason != "compile":
                with under(target):
                    ipython.push(_variables(cell, name))
        except ValueError as error:
            raise UsageError(str(error)) from None
        return verdict

    cpu.skip_notice()
    ipython.register_magic_function(cuda, "cell")


def _options(line: str) -> tuple[str | None, str | None]:
    """The name for the module, and the exercise to check."""
    found = re.fullmatch(r"(\w+)?\s*(?:--check[=\s]+(\S+))?\s*(\w+)?", line.strip())
    if not found or (found[1] and found[3]):
        raise ValueError(f"cannot make sense of {line.strip()!r}: {_USAGE}")
    name = found[1] or found[3]
    if name and (not name.isidentifier() or keyword.iskeyword(name)):
        raise ValueError(f"{name!r} cannot name a Python variable: {_USAGE}")
    return name, found[2]


def _module(cell: str, first_line: str = "") -> Module:
    """Another line takes the place of `%%cuda`, so that the numbers are the notebook's."""
    return Module(code=f"{first_line}\n{cell}", name=_CELL)


def _variables(cell: str, name: str | None) -> dict[str, Kernel | Module]:
    module = _module(cell)
    kernels = {each.rpartition("::")[2]: Kernel(module, each) for each in _kernel_names(cell)}
    if name in kernels:
        raise ValueError(f"`{name}` is a kernel of this cell: give the module another name")
    return {**kernels, name: module} if name else {**kernels}


def _kernel_names(cell: str) -> list[str]:
    """The kernels that are not templates, according to the compiler."""
    # NVRTC is asked for a kernel by name, and the cell may have none.
    needs = _module(cell)._source.needs
    opening = f"// Needs: {needs}\n#line 1\n" if needs else ""
    probe = _module(cell, f'{opening}extern "C" __global__ void {_PROBE}() {{}}')
    entries = re.findall(r"\.entry (\w+)\(", Kernel(probe, _PROBE).ptx())
    return [name for entry in entries if entry != _PROBE and (name := _demangle(entry))]


def _demangle(entry: str) -> str | None:
    """`_ZN2my4reluEPf` is `my::relu`. A template's instance gives None."""
    prefix = re.match(r"_ZN?", entry)
    if not prefix:
        return entry
    parts, rest = [], entry[prefix.end() :]
    while length := re.match(r"L?(\d+)", rest):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
        if prefix[0] == "_Z":  # no namespace: the parameters' types follow
            break
    named = [part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL_"))]
    return None if rest.startswith("I") else "::".join(named)
