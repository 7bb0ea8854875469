"""Steps as C source: a function for each routine, and for each segment between torch's calls."""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from importlib.resources import files

from rltrack.engines.native.steps import C_TYPES, Loop, Routine, Step, nest
from rltrack.engines.tape import Block, Operation, View


def print_loops(steps: Sequence[Step], kept: Container[Block]) -> list[Routine | Operation]:
    """A value that only one loop uses stays in a register, unless it is `kept`."""
    users = Counter(
        block for step in steps for block in {view.block for view in (*step.reads, *step.writes)}
    )
    return [
        _print_loop(step, lambda view: view.block in kept or users[view.block] > 1)
        if isinstance(step, Loop)
        else step
        for step in steps
    ]


def print_source(
    segments: Sequence[Sequence[Routine]], address: Callable[[Block], str], lanes: int
) -> str:
    """Defines `int segment0(char **table)` and so on, which return a fault or 0."""
    names: dict[str, str] = {}  # equal routines, as of twin networks, are compiled once
    callers = []
    for number, routines in enumerate(segments):
        callers.append(f"int segment{number}(char **table) {{\nint fault = 0;")
        for routine in routines:
            views = [*routine.writes, *routine.reads]
            types = [C_TYPES[view.dtype] for view in views]
            parameters = "".join(f", {kind} *restrict p{n}" for n, kind in enumerate(types))
            text = f"(int *restrict fault{parameters}) {{\n{routine.body}\n}}"
            pointers = "".join(
                f", ({kind} *)({address(view.block)}) + {view.offset}"
                for kind, view in zip(types, views, strict=True)
            )
            callers.append(f"{names.setdefault(text, f'routine{len(names)}')}(&fault{pointers});")
        callers.append("return fault;\n}")
    prelude = files(__package__).joinpath("prelude.h").read_text("utf-8")
    definitions = (f"ROUTINE {name}{text}" for text, name in names.items())
    return "\n".join([f"#define LANES {lanes}", prelude, *definitions, *callers, ""])


def _print_loop(loop: Loop, is_stored: Callable[[View], bool]) -> Routine:
    written = dict.fromkeys(loop.writes)
    stored = [view for view in written if is_stored(view)]
    read = [view for view in dict.fromkeys(loop.reads) if view not in written]
    views = [*stored, *read]
    heads, indices = nest(views)
    places = {view: f"p{n}[{indices[n]}]" for n, view in enumerate(views)}

    lines: list[str] = []
    values: dict[View, str] = {}

    def define(view: View, value: str) -> None:
        values[view] = f"v{len(lines)}"
        lines.append(f"{C_TYPES[view.dtype]} {values[view]} = {value};")

    for assignment in loop.assignments:
        for view in assignment.operands:
            if view not in values:
                define(view, places.get(view, "0"))  # with no place, it is from torch.empty
        define(assignment.target, assignment.formula.format(*map(values.get, assignment.operands)))
    lines += [f"{places[view]} = {values[view]};" for view in stored]
    return Routine("\n".join([*heads, "{", *lines, "}"]), stored, read)
