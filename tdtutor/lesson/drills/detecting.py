"""Try experiments on a drill, to say which would have found its bug."""

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import torch

import tdtutor
from tdtutor.lesson.drills import behaviour
from tdtutor.lesson.drills.calls import function_in, inputs_of
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.patterns import plays
from tdtutor.lesson.drills.sizes import Namespace, sizes_of
from tdtutor.records import Finding, SourceLine
from tdtutor.trace.elements.marking import leaves

# How a batch is described, and the role of the name that gives each option.
_DESCRIBED_BY = {"mask": "MASK", "ends": "DONE"}


@dataclass(frozen=True)
class Experiment:
    tool: str
    code: str  # as a learner would type it in the drill's notebook
    findings_on: Callable[[str], list[Finding]]  # a program's source


@dataclass(frozen=True)
class Catch:
    """What one tool said about the planted program, and did not say about the sound one."""

    tool: str
    code: str
    finding: Finding
    rank: int | None  # of the faulty line among those that it names; 0 is the first
    names_kind: bool

    @property
    def is_on_target(self) -> bool:
        """`diagnose` explains any error that it can, also one far from the bug."""
        return self.rank is not None or self.names_kind or "diagnose" not in self.tool

    @property
    def order(self) -> tuple[bool, ...]:
        return self.rank != 0, self.rank is None, not self.names_kind


def catches(drill: Drill) -> list[Catch]:
    """The best first."""
    return sorted(_catches(drill), key=lambda each: each.order)


def shortest(drill: Drill) -> Catch | None:
    """The first that names the line, or else the best that flags the bug."""
    found = []
    for catch in filter(lambda each: each.is_on_target, _catches(drill)):
        if catch.rank is not None:
            return catch
        found.append(catch)
    return min(found, key=lambda each: each.order, default=None)


def false_alarms(source: str) -> list[Finding]:
    return _watched(source, True)[0]


def _catches(drill: Drill) -> Iterator[Catch]:
    for experiment in _experiments(drill):
        if findings := experiment.findings_on(drill.planted):
            anyway = {finding.rule for finding in experiment.findings_on(drill.source)}
            new = [_catch(experiment, each, drill) for each in findings if each.rule not in anyway]
            yield from new[:1]


def _experiments(drill: Drill) -> Iterator[Experiment]:
    """Those that need no suspect come first."""
    watching = "with watch(values=True{}) as seen:\n    main(0)\n"
    if not drill.is_silent:
        yield Experiment("diagnose", "main(0)\n\n# In the next cell:\ndiagnose()", _diagnosed)
        code = watching.format("") + "\n# In the next cell:\ndiagnose()"
        yield Experiment("watch+diagnose", code, lambda source: _watched(source, False)[1])
    yield Experiment("watch", watching.format("") + "seen", lambda text: _watched(text, False)[0])
    if drill.is_silent:
        code = watching.format(", follow=True") + "seen"
        yield Experiment("follow", code, lambda source: _watched(source, True)[0])
    for definition in ast.parse(drill.source).body:
        match definition:
            case ast.ClassDef(name, [base, *_]) if "Env" in ast.unparse(base):
                _, *arguments = _inputs(drill.source, f"{name}.__init__").values() or [None]
                code = f"check_env({name}({', '.join(map(repr, arguments))}))"
                yield Experiment("check_env", code, partial(_findings_of, code))
    if drill.is_silent and (name := drill.bug.function) != "main":
        for options in descriptions(drill):
            code = f"inputs = drill.inputs({name})\ncheck_batch({name}, *inputs.values(){options})"
            yield Experiment("check_batch", code, partial(_findings_of, code))


def descriptions(drill: Drill) -> Iterator[str]:
    """Each way to describe the faulty function's batch, as the code of its keyword."""
    inputs = _inputs(drill.planted, drill.bug.function)
    found = [leaf for leaf in leaves(inputs) if leaf.row is None and leaf.value.ndim]
    if not found:
        return
    yield ""
    for option, role in _DESCRIBED_BY.items():
        for leaf in (leaf for leaf in found if plays(role, str(leaf.path[-1]))):
            keys = "".join(f"[{key!r}]" for key in leaf.path).replace("'", '"')
            yield f", {option}=inputs{keys}"
    rows = max(len(leaf.value) for leaf in found)
    for name, size in (each for each in sizes_of(drill.source) if plays("GROUP", each[0])):
        if rows > size and rows % size == 0:
            yield f", groups=torch.arange({rows}) // {name}"
    if drill.bug.kind in ("causal", "shift"):  # Elsewhere, reading a later step may be meant.
        yield ", causal=True"


def _lines_of(finding: Finding) -> list[SourceLine]:
    """The lines that a finding names, the likeliest first."""
    return [line for line in (finding.origin, *finding.trail, finding.line) if line]


def _catch(experiment: Experiment, finding: Finding, drill: Drill) -> Catch:
    bug = drill.bug
    faulty = range(bug.line, bug.line + bug.planted.count("\n"))
    rank = next((at for at, line in enumerate(_lines_of(finding)) if line.number in faulty), None)
    names_kind = finding.rule.startswith(f"{bug.kind}/")
    return Catch(experiment.tool, experiment.code, finding, rank, names_kind)


def _diagnosed(source: str) -> list[Finding]:
    error = behaviour.run(behaviour.load(source)["main"], behaviour.SHOWN_SEED).error
    return list(tdtutor.diagnose(error).findings) if error else []


@lru_cache(maxsize=16)
def _watched(source: str, follow: bool) -> tuple[list[Finding], list[Finding]]:
    """What `watch` finds, and what `diagnose` then makes of an error."""
    main, seen = behaviour.load(source)["main"], tdtutor.watch(values=True, follow=follow)

    def watched(seed: int) -> Any:
        with seen:
            return main(seed)

    error = behaviour.run(watched, behaviour.SHOWN_SEED).error
    return list(seen.findings), list(tdtutor.diagnose(error).findings) if error else []


@lru_cache(maxsize=4)
def _program(source: str) -> Namespace:
    return behaviour.load(source)


# Finding a function's inputs takes a whole run, so the experiments on it share them.
_inputs_of = lru_cache(maxsize=8)(inputs_of)


def _inputs(source: str, name: str) -> dict[str, Any]:
    with suppress(Exception):
        return _inputs_of(function_in(_program(source), name))
    return {}


def evaluate(code: str, source: str) -> Any:
    """What a cell shows in the notebook of this program."""
    tools = {name: getattr(tdtutor, name) for name in ("check_batch", "check_env")}
    names: Namespace = {"torch": torch, "drill": SimpleNamespace(inputs=_inputs_of), **tools}
    names |= _program(source)
    *steps, last = code.split("\n")
    with behaviour.quiet():
        exec("\n".join(steps), names)
        return eval(last, names)


@lru_cache(maxsize=32)
def _findings_of(code: str, source: str) -> list[Finding]:
    with suppress(Exception):  # A tool that cannot be used on this program has found nothing.
        return list(evaluate(code, source).findings)
    return []
