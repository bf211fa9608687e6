"""Reads what Collect.jl wrote, and turns its statements into the model's stages."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from compdbg.model import Graph, Listing, Node, Source, Stage, Value
from compdbg.model.codec import from_json

Locate = Callable[[str | None, int], Source | None]

_TITLES = {"lowered": "Lowered IR", "transformed": "Transformed IR", "typed": "Typed IR", "optimized": "Optimized IR"}


@dataclass(frozen=True)
class Statement:
    text: str
    op: str
    args: str
    values: tuple[int, ...]
    """The statements whose results it reads, counted from 1."""
    slots: tuple[int, ...]
    target: int | None
    """The slot that it assigns."""
    type: str | None
    file: str | None
    line: int


@dataclass(frozen=True)
class Code:
    stage: str
    name: str
    arguments: int
    slots: tuple[str, ...]
    statements: tuple[Statement, ...]


@dataclass(frozen=True)
class Problem:
    index: int | None
    """The statement, counted from 1; None if the fault lies in the code as a whole."""
    rule: str
    part: str | None
    head: str | None


@dataclass
class Instance:
    """A generated function, specialized for some types."""

    name: str
    signature: str
    file: str
    line: int
    thrown: str | None = None
    problems: list[Problem] = field(default_factory=list)
    codes: dict[str, Code] = field(default_factory=dict)


@dataclass
class Collected:
    version: str | None = None
    instances: dict[int, Instance] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read(text: str) -> Collected:
    found = Collected()
    # A process that died may have left half a line at the end.
    for record in map(json.loads, text.split("\n")[:-1]):
        match record["event"]:
            case "version":
                found.version = record["version"]
            case "count" if record["checked"] > record["shown"]:
                found.notes.append(f"{record['checked']} specializations were validated; {record['shown']} are shown.")
            case "note":
                found.notes.append(f"compdbg could not read the code of one specialization: {record['message']}")
            case "instance":
                found.instances[record["id"]] = from_json(record, Instance)
            case "thrown":
                found.instances[record["id"]].thrown = record["message"]
            case "problem":
                found.instances[record["id"]].problems.append(from_json(record, Problem))
            case "stage":
                found.instances[record["id"]].codes[record["stage"]] = from_json(record, Code)
    return found


def stages_of(instance: Instance, locate: Locate) -> tuple[Stage, ...]:
    return tuple(
        Stage(
            name,
            "Generated IR" if name == "transformed" and "lowered" not in instance.codes else title,
            graph=_graph(code, locate),
            listing=_listing(code),
        )
        for name, title in _TITLES.items()
        if (code := instance.codes.get(name))
    )


def node_name(stage: str, index: int) -> str:
    """The optimizer numbers its statements afresh, so its names must not be taken for the same statements."""
    return f"{'o' if stage == 'optimized' else 's'}{index}"


def _graph(code: Code, locate: Locate) -> Graph:
    arguments = {
        number: re.sub(r"\W+", "_", name).strip("_") or f"arg{number}"
        for number, name in enumerate(code.slots[: code.arguments], 1)
    }
    arguments = {number: f"{name}_" if re.fullmatch(r"[so]\d+", name) else name for number, name in arguments.items()}
    nodes = [Node(name, "input", code.slots[number - 1]) for number, name in arguments.items()]
    writers = {number: [name] for number, name in arguments.items()}
    for index, statement in enumerate(code.statements, 1):
        if statement.target is not None:
            writers.setdefault(statement.target, []).append(node_name(code.stage, index))
    for index, statement in enumerate(code.statements, 1):
        name = node_name(code.stage, index)
        read = [node_name(code.stage, each) for each in statement.values if 0 < each <= len(code.statements)]
        read += [each for slot in statement.slots if statement.op != "newvar" for each in writers.get(slot, ())]
        target = statement.text.partition(" = ")[0] if statement.target is not None else None
        arguments_text = re.sub(r"%(\d+)", lambda found: node_name(code.stage, int(found[1])), statement.args)
        nodes.append(
            Node(
                name=name,
                kind="output" if statement.op == "return" else "op",
                op=statement.op,
                args=f"{arguments_text} → {target}" if target else arguments_text,
                inputs=tuple(dict.fromkeys(each for each in read if each != name)),
                values=(Value(dtype=statement.type),)
                if statement.type and statement.op not in ("goto", "return", "newvar")
                else (),
                source=locate(statement.file, statement.line),
            )
        )
    return Graph(tuple(nodes))


def _listing(code: Code) -> Listing:
    """Line `n` is statement `n`."""
    width = len(str(len(code.statements))) + 1
    lines = (
        f"{f'%{index}':>{width}}  {statement.text}" + (f"  ::{statement.type}" if statement.type else "")
        for index, statement in enumerate(code.statements, 1)
    )
    return Listing("\n".join(line.replace("\n", " ") for line in lines), "julia")
