"""Try the tools on a drill, to say which would have found its bug."""

import ast
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch

import tdtutor
from tdtutor.lesson.drills import behaviour
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.patterns import plays
from tdtutor.records import Finding, SourceLine

# check_batch's ways of describing a batch, and the role of the name that gives each.
_DESCRIBED_BY = {"mask": "MASK", "ends": "DONE", "groups": "GROUP"}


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
        """`diagnose` explains any error that it can, also one far from the bug."""
        return self.rank is not None or self.names_kind or "diagnose" not in self.tool


def catches(drill: Drill) -> list[Catch]:
    """The best first."""
    function = drill.bug.function
    trials: list[tuple[str, str, Callable[[str], list[Finding]]]] = [
        ("watch", "`watch(values=True)` around `main(0)`", lambda source: _watched(source)[0]),
        ("check_env", "`check_env` on the env", _env_checked),
    ]
    if not drill.is_silent:
        usage = "`diagnose()`, after `main(0)` fails inside `watch(values=True)`,"
        trials.insert(0, ("diagnose", "`diagnose()`", _diagnosed))
        trials.append(("watch+diagnose", usage, lambda source: _watched(source)[1]))
    elif function != "main":
        for option in ("", *_DESCRIBED_BY):
            usage = f"`check_batch` on `{function}`" + (option and f", with `{option}=`,")
            trials.append(("check_batch", usage, partial(_batch_checked, function, option)))
    found = []
    for tool, usage, findings_of in trials:
        if findings := findings_of(drill.planted):
            anyway = {finding.rule for finding in findings_of(drill.source)}
            new = [_catch(tool, usage, each, drill) for each in findings if each.rule not in anyway]
            found += new[:1]
    return sorted(found, key=lambda each: (each.rank != 0, each.rank is None, not each.names_kind))


def _lines_of(finding: Finding) -> list[SourceLine]:
    """The lines that a finding names, the likeliest first."""
    return [line for line in (finding.origin, *finding.trail, finding.line) if line]


def false_alarms(source: str) -> list[Finding]:
    return _watched(source)[0]


def _catch(tool: str, usage: str, finding: Finding, drill: Drill) -> Catch:
    bug = drill.bug
    faulty = range(bug.line, bug.line + bug.planted.count("\n"))
    rank = next((at for at, line in enumerate(_lines_of(finding)) if line.number in faulty), None)
    return Catch(tool, usage, finding, rank, finding.rule.startswith(f"{bug.kind}/"))


def _diagnosed(source: str) -> list[Finding]:
    error = behaviour.run(behaviour.load(source)["main"], behaviour.SHOWN_SEED).error
    return list(tdtutor.diagnose(error).findings) if error else []


@lru_cache(maxsize=16)
def _watched(source: str) -> tuple[list[Finding], list[Finding]]:
    """What `watch` finds, and what `diagnose` then makes of an error."""
    main, seen = behaviour.load(source)["main"], tdtutor.watch(values=True)

    def watched(seed: int) -> Any:
        with seen:
            return main(seed)

    error = behaviour.run(watched, behaviour.SHOWN_SEED).error
    return list(seen.findings), list(tdtutor.diagnose(error).findings) if error else []


@lru_cache(maxsize=4)
def _env_checked(source: str) -> list[Finding]:
    for definition in ast.parse(source).body:
        match definition:
            case ast.ClassDef(name, [base, *_]) if "Env" in ast.unparse(base):
                # A tool that cannot be used on this program has found nothing.
                with behaviour.quiet(), suppress(Exception):
                    _, calls = _calls_of(source, f"{name}.__init__")
                    env, *arguments = calls[0].args
                    fresh = type(env)(*arguments, **calls[0].kwargs)
                    return list(tdtutor.check_env(fresh).findings)
    return []


def _batch_checked(name: str, option: str, source: str) -> list[Finding]:
    """On the function's last full batch, since a model's first outputs may all be alike."""
    with behaviour.quiet(), suppress(Exception):
        function, calls = _calls_of(source, name)
        call = max(reversed(calls), key=lambda call: sum(map(torch.numel, _tensors(call).values())))
        tensors, options = _tensors(call), {}
        if option == "groups":
            constants = inspect.unwrap(function).__globals__
            size = next(value for key, value in constants.items() if plays("GROUP", key))
            options[option] = torch.arange(max(map(len, tensors.values()))) // size
        elif option:
            role = _DESCRIBED_BY[option]
            options[option] = next(value for key, value in tensors.items() if plays(role, key))
        inputs = list(call.args)
        if "." in name:
            function = partial(function, inputs.pop(0))
        return list(tdtutor.check_batch(function, *inputs, **options).findings)
    return []


def _tensors(call: inspect.BoundArguments) -> dict[str, torch.Tensor]:
    """By the name of the argument, or by the key in a dict or a TensorDict."""
    named: dict[str, object] = {}
    for name, value in call.arguments.items():
        named |= dict(value.items()) if isinstance(value, Mapping) else {name: value}
    return {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}


@lru_cache(maxsize=4)
def _calls_of(source: str, name: str) -> tuple[Any, list[inspect.BoundArguments]]:
    """One of the program's functions or methods, and the arguments that a run gives it."""
    program, calls = behaviour.load(source), []
    owner, _, method = name.rpartition(".")
    function = getattr(program[owner], method) if owner else program[name]
    signature = inspect.signature(function)

    def noted(*args: Any, **kwargs: Any) -> Any:
        calls.append(signature.bind(*args, **kwargs))
        return function(*args, **kwargs)

    if owner:
        setattr(program[owner], method, noted)
    else:
        program[name] = noted
    behaviour.run(program["main"], behaviour.SHOWN_SEED)
    return function, calls
