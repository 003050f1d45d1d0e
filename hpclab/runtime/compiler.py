"""Compile one kernel of a source with NVRTC, through the cache."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hpclab.runtime import cache
from hpclab.runtime.source import INCLUDE_DIR, Source
from hpclab.runtime.toolkit import toolkit

# The file name of code in a string. NVRTC would put the working directory before a bare label.
UNNAMED = "/hpclab-source.cu"

_CACHE_FORMAT = 1
_SIGNATURE_HEADER = INCLUDE_DIR / "hpclab" / "signature.cuh"
_DIAGNOSTIC = re.compile(r"^(.+?)\((\d+)\): ((?:catastrophic )?error|warning|note)", re.MULTILINE)
_NAME_MAP = "__nv_name_map"  # the file in which NVRTC looks up the kernel's name
_NEEDS_HOPPER = r"sm_90|__cluster_dims__|cluster\w*\W+ is undefined|this_cluster"
_HOPPER_HINT = (
    "This needs a Hopper GPU. Start the source with the line `// Needs: sm_90a`, or use "
    '`with hpclab.target("sm_90"):`, and the emulator runs it as one on CPU tensors.'
)
_HINTS = {
    r'open source file "(c?(std\w+|math|assert|float)(\.h)?|iostream|vector|algorithm)"': (
        "NVRTC has no standard library. printf, assert, expf and the like need no header; "
        "for the rest, try <cuda/std/...>."
    ),
    r'identifier "(INFINITY|FLT_MAX|NAN)" is undefined': (
        "NVRTC has no standard library. Infinity is __uint_as_float(0x7f800000), NaN is "
        'nanf(""), and the largest float is 3.402823466e38f.'
    ),
    _NEEDS_HOPPER: _HOPPER_HINT,
    r"host function": "Mark a kernel with __global__, and what it calls with __device__.",
}


class CompileError(RuntimeError):
    """A kernel did not compile. The message has the compiler's words.

    Attributes:
        file: The file of the first error.
        line: Its line, counted from 1, or None if the compiler named none.
    """

    def __init__(self, message: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.file = file
        self.line = line

    def _render_traceback_(self) -> list[str]:
        """In a notebook, show the compiler's words without Python's frames."""
        return [f"CompileError: {self}"]


@dataclass(frozen=True)
class Binary:
    """A compiled kernel. For a `compute_` architecture there is PTX alone."""

    entry: str  # the kernel's mangled name
    parameters: list[int]  # the codes of signature.cuh
    log: str
    ptx: str
    cubin: bytes

    def holds(self, entry: str) -> bool:
        return f".entry {entry}(" in self.ptx

    def cluster(self, entry: str) -> tuple[int, int, int] | None:
        """The `__cluster_dims__` of a kernel that it holds."""
        heading = self.ptx.partition(f".entry {entry}(")[2].partition("{")[0]
        found = re.search(r"\.reqnctapercluster (\d+), (\d+), (\d+)", heading)
        return (int(found[1]), int(found[2]), int(found[3])) if found else None

    def resources(self) -> dict[str, int]:
        """What ptxas reports: `registers`, and the bytes of `shared`, `stack` and `spills`."""
        report = self.log.partition(f"Function properties for {self.entry}\n")[2]
        report = report.partition("Function properties")[0]
        patterns = {
            "registers": r"Used (\d+) registers",
            "shared": r"(\d+) bytes smem",
            "stack": r"(\d+) bytes stack frame",
            "spills": r"(\d+) bytes spill stores",
        }
        if not report:
            raise ValueError(f"{self.entry} was compiled to PTX only, which has no registers yet")
        found = {name: re.search(pattern, report) for name, pattern in patterns.items()}
        return {name: int(match[1]) if match else 0 for name, match in found.items()}


def check_needs(source: Source, target: str) -> None:
    """Raise a `CompileError` if the source says that it cannot run on the target."""
    if source.needs and not source.runs_on(target):
        oldest = source.needs.removesuffix("a")
        wanted = (
            f"{oldest} or newer"
            if oldest == source.needs
            else f"{source.needs}, which only {oldest} runs"
        )
        raise CompileError(
            f"{source.name} needs {wanted}, and the target is {target}.\n"
            f'Hint: The emulator runs it on CPU tensors, `with hpclab.target("{oldest}"):`.',
            source.name,
        )


def compile_kernel(
    source: Source, name: str, arch: str, options: Sequence[str] = (), others: Sequence[str] = ()
) -> Binary:
    """Compile kernel `name`, and instantiate `others` beside it, for `sm_90`, `compute_80`, ..."""
    check_needs(source, "sm_" + arch.partition("_")[2].removesuffix("a"))
    arch = "sm_90a" if arch == "sm_90" else arch  # machine code for a Hopper may use all it has
    flags = [f"-arch={arch}", f"--pre-include={_SIGNATURE_HEADER}", *options]
    flags += [f"-I{folder}" for folder in (*source.search_path, *toolkit().include_dirs)]
    if not any(option.startswith(("-std", "--std")) for option in options):
        flags.append("-std=c++17")
    if not {"-lineinfo", "--generate-line-info"} & set(options):
        flags.append("-lineinfo")
    if arch.startswith("sm_"):
        flags.append("--ptxas-options=-v")
    if not source.complete:
        return _run_nvrtc(source, name, others, flags)

    inputs = (_CACHE_FORMAT, toolkit().identity, _SIGNATURE_HEADER.read_bytes(), source, name)
    key = hashlib.sha256(ascii((inputs, tuple(others), flags)).encode()).hexdigest()
    if parts := cache.load(key, ("facts", "cubin")):
        return Binary(**json.loads(parts["facts"]), cubin=parts["cubin"])
    binary = _run_nvrtc(source, name, others, flags)
    facts = dataclasses.asdict(binary)
    cache.store(key, {"cubin": facts.pop("cubin"), "facts": json.dumps(facts).encode()})
    return binary


def _run_nvrtc(source: Source, name: str, others: Sequence[str], flags: list[str]) -> Binary:
    nvrtc = toolkit().nvrtc
    path = source.name if os.path.isabs(source.name) else UNNAMED
    _, program = nvrtc.nvrtcCreateProgram(source.text.encode(), os.fsencode(path), 0, [], [])

    def fetch(get_size: Callable[..., Any], get: Callable[..., Any]) -> bytes:
        data = bytes(get_size(program)[1] or 0)
        if data:
            get(program, data)
        return data

    def text(data: bytes) -> str:
        return data.rstrip(b"\0").decode(errors="replace")

    describe = f"hpclab_signature::describe(static_cast<decltype({name})*>(nullptr))"
    probe = f"&hpclab_signature::probe<decltype({describe})>"
    try:
        for expression in dict.fromkeys([name, probe, *others]):
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), list(map(os.fsencode, flags)))
        log = text(fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        log = log.replace(path, source.name)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise _explain(source, name, log or status.name)
        entry, codes = (nvrtc.nvrtcGetLoweredName(program, e.encode())[1] for e in (name, probe))
        binary = Binary(
            entry=entry.decode(),
            parameters=[int(code) for code in re.findall(rb"Lj(\d+)E", codes)],
            log=log,
            ptx=text(fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)),
            cubin=fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return binary


def _explain(source: Source, name: str, log: str) -> CompileError:
    # An error at the end of the source has no line, but its note does.
    errors = [found for found in _DIAGNOSTIC.finditer(log) if found[3] != "warning"]
    errors.sort(key=lambda found: found[3] == "note")
    own = [found for found in errors if found[1] != _NAME_MAP]
    before_lookup = log.partition(_NAME_MAP)[0]
    if _NAME_MAP in log and not re.search(r"error( #\S+)?: ", before_lookup):
        kernels = ", ".join(source.kernel_parameters()) or "no __global__ function"
        reason = log[errors[0].end() :].partition("\n")[0].lstrip(": ")
        message = f"{source.name} has no kernel `{name}` ({reason}). It defines {kernels}."
        return CompileError(message, source.name)
    # Errors in the name's lookup only echo the ones above them.
    words = _DIAGNOSTIC.sub(r"\1:\2: \3", before_lookup)
    words = re.sub(r"\n*\d+ .*errors? detected in the compilation.*", "", words, flags=re.DOTALL)
    file, line = (own[0][1], int(own[0][2])) if own else (source.name, None)
    hints = [f"\nHint: {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, words)]
    message = f"{source.name} does not compile:\n{words.rstrip()}{''.join(hints)}"
    return CompileError(message, file, line)
