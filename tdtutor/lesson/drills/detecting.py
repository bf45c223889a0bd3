"""Try the tools on a drill, to say which would have found its bug."""

import ast
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

import tdtutor
from tdtutor.lesson.drills import behaviour
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.patterns import plays
from tdtutor.records import Finding, SourceLine


@dataclass(frozen=True)
class Catch:
    """What one tool said about the planted program, and did not say about the sound one."""

    tool: str
    usage: str
    finding: Finding
    rank: int | None  # of the faulty line among those that it names; 0 is the first
    names_kind: bool

    @property
    def is_on_target(self) -> bool:
        return self.rank is not None or self.names_kind


def catches(drill: Drill) -> list[Catch]:
    """The best first."""
    tools: dict[str, tuple[str, Callable[[str], list[Finding]]]] = {
        "diagnose": ("`diagnose()`", _diagnosed),
        "watch": ("`watch(values=True)` around `main(0)`", lambda text: _watched(text)[0]),
        "check_env": ("`check_env` on the env", _env_checked),
    }
    if drill.is_silent:
        usage = f"`check_batch` on `{drill.bug.function}`"
        tools["check_batch"] = (usage, lambda text: _batch_checked(text, drill.bug.function))
    else:
        usage = "`diagnose()`, after `main(0)` fails inside `watch(values=True)`,"
        tools["watch+diagnose"] = (usage, lambda text: _watched(text)[1])
    found = []
    for tool, (usage, findings_of) in tools.items():
        if findings := findings_of(drill.planted):
            anyway = {finding.rule for finding in findings_of(drill.source)}
            new = [_catch(tool, usage, each, drill) for each in findings if each.rule not in anyway]
            found += new[:1]
    return sorted(found, key=lambda each: (each.rank != 0, each.rank is None, not each.names_kind))


def lines_of(finding: Finding) -> list[SourceLine]:
    """The lines that a finding names, the likeliest first."""
    return [line for line in (finding.origin, *finding.trail, finding.line) if line]


def false_alarms(source: str) -> list[Finding]:
    return _watched(source)[0]


def _catch(tool: str, usage: str, finding: Finding, drill: Drill) -> Catch:
    bug = drill.bug
    faulty = range(bug.line, bug.line + bug.planted.count("\n"))
    rank = next((at for at, line in enumerate(lines_of(finding)) if line.number in faulty), None)
    return Catch(tool, usage, finding, rank, finding.rule.startswith(f"{bug.kind}/"))


def _diagnosed(source: str) -> list[Finding]:
    error = behaviour.run(behaviour.load(source)["main"], behaviour.SHOWN_SEED).error
    return list(tdtutor.diagnose(error).findings) if error else []


def _watched(source: str) -> tuple[list[Finding], list[Finding]]:
    """What `watch` finds, and what `diagnose` then makes of an error."""
    main, seen = behaviour.load(source)["main"], tdtutor.watch(values=True)

    def watched(seed: int) -> Any:
        with seen:
            return main(seed)

    error = behaviour.run(watched, behaviour.SHOWN_SEED).error
    return list(seen.findings), list(tdtutor.diagnose(error).findings) if error else []


def _env_checked(source: str) -> list[Finding]:
    for definition in ast.parse(source).body:
        match definition:
            case ast.ClassDef(name, [base, *_]) if "Env" in ast.unparse(base):
                program, arguments = _first_call(source, f"{name}.__init__")
                arguments.pop("self", None)
                # A tool that cannot be used on this program has found nothing.
                with behaviour.quiet(), suppress(Exception):
                    return list(tdtutor.check_env(program[name](**arguments)).findings)
    return []


def _batch_checked(source: str, function: str) -> list[Finding]:
    program, arguments = _first_call(source, function)
    tensors = {name: each for name, each in arguments.items() if isinstance(each, torch.Tensor)}
    owner, _, method = function.rpartition(".")
    with behaviour.quiet(), suppress(Exception):
        call = getattr(arguments.pop("self"), method) if owner else program[function]
        options = {
            option: tensor
            for option, role in (("mask", "MASK"), ("ends", "DONE"))
            for name, tensor in tensors.items()
            if plays(role, name)
        }
        for name in inspect.unwrap(call).__code__.co_names:
            if plays("GROUP", name) and tensors:
                options["groups"] = torch.arange(max(map(len, tensors.values()))) // program[name]
        return list(tdtutor.check_batch(call, *arguments.values(), **options).findings)
    return []


def _first_call(source: str, function: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The program's globals, and the arguments that it first gives to one of its functions."""
    program, arguments, profiler = behaviour.load(source), {}, sys.getprofile()

    def note(frame: FrameType, event: str, _: object) -> None:
        if frame.f_globals is program and frame.f_code.co_qualname == function:
            values = inspect.getargvalues(frame)
            arguments.update({name: values.locals[name] for name in values.args})
            sys.setprofile(profiler)

    sys.setprofile(note)
    try:
        behaviour.run(program["main"], behaviour.SHOWN_SEED)
    finally:
        sys.setprofile(profiler)
    return program, arguments
