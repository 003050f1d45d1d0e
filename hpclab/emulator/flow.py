"""Cuts a function into basic blocks, and ranks them so that divergent threads meet again.

The scheduler always runs the waiting block of the lowest rank. Text order would not do, since
compilers put blocks after the point at which they rejoin. Ranks follow the control flow, and
all of a loop comes before whatever follows it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

from .availability import shortfall
from .datatypes import PRED, U32, Array, literal
from .decode import Decoder, Names
from .errors import Fault, Site, Unsupported
from .operations import Barrier, Branch, Call, Collective, Operation, Return, Step, Switch, Traits
from .ptx import Instruction, Origin, Variable, parse_body
from .registers import Lanes
from .warpgroups import watch_accumulators


@dataclass(eq=False, repr=False, slots=True)
class Block:
    """Instructions that run one after another, then perhaps one that the scheduler carries out.

    Attributes:
        body: The plain instructions.
        steps: Their closures.
        end: The instruction that ends the block, if any does.
        successors: The targets of `end`, then the block that follows in the text.
        writes: The registers that `body` writes.
        live: The registers that this block or a later one may read before writing them.
        live_after: The same for its successors.
        may_wait: It heads a loop in which a thread may be waiting for another.
        may_call: It heads a loop with a call, which waits if the callee does.
        only_exits: It does nothing but end the thread.
    """

    body: list[Operation] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    end: Operation | None = None
    successors: list[Block] = field(default_factory=list)
    rank: int = 0
    writes: frozenset[str] = frozenset()
    live: frozenset[str] = frozenset()
    live_after: frozenset[str] = frozenset()
    may_wait: bool = False
    may_call: bool = False
    only_exits: bool = False

    @property
    def operations(self) -> list[Operation]:
        return [*self.body, self.end] if self.end else self.body


class Function:
    """A kernel or a device function, decoded."""

    def __init__(self, names: Names, number: int, locate: Callable[[Origin], Site]) -> None:
        self.definition = names.definition
        self.number = number
        self.names = names
        self.constants: dict[str, Array] = names.constants
        self.blanks: dict[str, Array] = names.blanks
        # The lines of loads in loops that only wait: these read flags, not data.
        self.spin_sites: set[Site] = set()
        instructions = parse_body(names.definition, names.module.scope)
        self.blocks = self._rank(_split(instructions, names, locate))
        self.locals: dict[str, Variable] = {
            key: variable for key, variable in names.variables.items() if variable.space == "local"
        }
        self.frame_bytes = sum(variable.size for variable in self.locals.values())
        self.frame_bytes += sum(blank.itemsize for blank in self.blanks.values())
        names.read.update(k for b in self.blocks for op in b.operations for k in op.traits.reads)
        _find_live_registers(self.blocks)

    def _rank(self, entry: Block) -> list[Block]:
        blocks = _reverse_postorder(entry)
        predecessors: dict[Block, list[Block]] = {block: [] for block in blocks}
        for rank, block in enumerate(blocks):
            block.rank = rank
            for successor in block.successors:
                predecessors[successor].append(block)
        headers: dict[Block, list[int]] = {block: [] for block in blocks}
        for header in blocks:
            pending = [block for block in predecessors[header] if block.rank >= header.rank]
            loop = {header} if pending else set()
            while pending:
                block = pending.pop()
                if block not in loop and block.rank > header.rank:
                    loop.add(block)
                    pending += predecessors[block]
            for block in loop:
                headers[block].append(header.rank)
            operations = [operation for block in loop for operation in block.operations]
            polls = {operation.site for operation in operations if operation.traits.polls}
            header.may_wait = bool(polls)
            header.may_call = any(isinstance(op.action, Call) for op in operations)
            if not any(op.traits.stores or isinstance(op.action, Barrier) for op in operations):
                self.spin_sites |= polls
        blocks.sort(key=lambda block: (*headers[block], block.rank))
        for rank, block in enumerate(blocks):
            block.rank = rank
        return blocks


def _refusal(name: str, reason: Unsupported) -> Step:
    problem = f"the emulator cannot run the instruction `{name}`: {reason}"
    hint = "Run this kernel on a GPU, or add the instruction to hpclab/emulator/instructions."

    def refuse(lanes: Lanes) -> None:
        raise Fault("unsupported", problem, hint, lanes.ids[0])

    return refuse


def _too_new(name: str, needed: str, target: str) -> Step:
    problem = f"the instruction `{name}` needs {needed}, and the target is {target}"
    hint = (
        f"Start the source with the line `// Needs: {needed}`, or launch it "
        f'`with hpclab.target("{needed.removesuffix("a")}"):`.'
    )

    def refuse(lanes: Lanes) -> None:
        raise Fault("unsupported", problem, hint, lanes.ids[0])

    return refuse


def _decode(source: Instruction, following: int, site: Site, names: Names) -> list[Operation]:
    """An instruction's operation. A guarded one comes after a branch that skips it."""
    try:
        decoder = Decoder(source, site, names)
        operation = Operation(source.name, site, decoder.decode(), decoder.traits)
    except Unsupported as reason:
        operation = Operation(source.name, site, _refusal(source.name, reason), Traits())
    if needed := shortfall(source.name, target := names.module.target):
        operation = Operation(source.name, site, _too_new(source.name, needed, target), Traits())
    if source.guard is None:
        return [operation]
    if isinstance(operation.action, Branch):
        operation.action.condition = decoder.reader(source.guard, PRED)
        return [operation]
    decoder = Decoder(source, site, names)
    opposite = source.guard[1:] if source.guard.startswith("!") else "!" + source.guard
    skip = Branch([following], decoder.reader(opposite, PRED))
    return [Operation("", site, skip, decoder.traits), operation]


def _gathering(aligned: Operation) -> Operation:
    """Waits for the lanes that are behind, such as one that was waiting in a loop."""
    name, everyone = f"`{aligned.name.split('.')[0]}`", literal("-1", U32)
    collective = Collective(name, lambda _: everyone, [], [], lambda _: (), only_gathers=True)
    return Operation("", aligned.site, collective, Traits())


def _split(
    instructions: list[Instruction], names: Names, locate: Callable[[Origin], Site]
) -> Block:
    """Builds the blocks, and returns the first."""
    decoded = [
        _decode(source, number + 1, locate(source.origin), names)
        for number, source in enumerate(instructions)
    ]
    watch_accumulators(decoded)
    starts = {
        target: Block()
        for operations in decoded
        for operation in operations
        if isinstance(operation.action, Branch | Switch)
        for target in operation.action.targets
    }
    entry = block = Block()
    gathered: Block | None = None  # The latest block that only whole warps enter.
    for number, operations in enumerate(decoded):
        if number in starts:
            block.successors.append(starts[number])
            block = starts[number]
        for operation in operations:
            action = operation.action
            if operation.traits.aligned and block is not gathered:
                gathered = Block()
                block.end = _gathering(operation)
                block.successors.append(gathered)
                block = gathered
            if callable(action):
                block.body.append(operation)
                block.steps.append(cast(Step, action))
                continue
            block.end = operation
            following = Block()
            if isinstance(action, Branch | Switch):
                block.successors += [starts[target] for target in action.targets]
            jumps = isinstance(action, Branch) and action.condition is None
            if not (jumps or isinstance(action, Return | Switch)):
                block.successors.append(following)
            block.only_exits = isinstance(action, Return) and action.ends_thread and not block.body
            block = following
    return entry


def _reverse_postorder(entry: Block) -> list[Block]:
    """The reachable blocks, each before its successors except along a loop's way back."""

    def skip_empty(block: Block) -> Block:
        while not block.body and block.end is None:
            block = block.successors[0]
        return block

    entry = skip_empty(entry)
    order, seen, stack = [], {entry}, [(entry, 0)]
    while stack:
        block, visited = stack.pop()
        if visited == len(block.successors):
            order.append(block)
            continue
        stack.append((block, visited + 1))
        successor = block.successors[visited] = skip_empty(block.successors[visited])
        if successor not in seen:
            seen.add(successor)
            stack.append((successor, 0))
    return order[::-1]


def _find_live_registers(blocks: list[Block]) -> None:
    overwritten: dict[Block, set[str]] = {}
    written = {key for block in blocks for op in block.operations for key in op.traits.writes}
    for block in blocks:
        block.writes = frozenset(key for op in block.body for key in op.traits.writes)
        live: set[str] = set()
        overwritten[block] = set()
        for operation in reversed(block.operations):
            live.difference_update(operation.traits.writes)
            live.update(operation.traits.reads)
            overwritten[block].update(operation.traits.writes)
        block.live = frozenset(live & written)
    settled = False
    while not settled:
        settled = True
        for block in reversed(blocks):
            after = frozenset[str]().union(*(successor.live for successor in block.successors))
            if len(after) != len(block.live_after):
                block.live_after = after
                block.live |= after - overwritten[block]
                settled = False
