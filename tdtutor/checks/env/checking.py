"""`check_env()`: find where an env's output drifts from its spec or from itself."""

import sys
from dataclasses import dataclass, replace
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import Any, Protocol

from tdtutor.checks.env.buffers import SharedBuffers
from tdtutor.checks.env.forms import Forms
from tdtutor.checks.env.isolation import Verdict, isolation_of
from tdtutor.checks.env.lockstep import Lockstep
from tdtutor.checks.env.moments import Moment, OldProtocolError, When
from tdtutor.checks.env.restoring import SavedEnv
from tdtutor.checks.env.values import Values
from tdtutor.checks.seeding import SEED, seeded
from tdtutor.course.teaching import with_lesson
from tdtutor.diagnosis import diagnose
from tdtutor.records import Finding, KeyPath
from tdtutor.render import markup
from tdtutor.render.facts import Facts
from tdtutor.render.findings import Findings
from tdtutor.trace.frames import user_line
from tdtutor.trace.modes import is_from_signal

FEWEST_STEPS = 200
MOST_STEPS = 1000
ENOUGH_ENDS = 3
# Module, class, the module that runs it, and what it calls a declaration. The classes are
# looked up, not imported: importing torchrl changes the start method of worker processes.
_KINDS = (
    ("torchrl.envs", "EnvBase", "torchrl_envs", "spec"),
    ("gymnasium", "Env", "gym_envs", "space"),
    ("gymnasium.vector", "VectorEnv", "gym_envs", "space"),
)


class _Check(Protocol):
    def see(self, moment: Moment, leaves: dict[KeyPath, Any]) -> None: ...
    def findings(self) -> list[Finding]: ...


@dataclass(frozen=True, slots=True)
class _Run:
    findings: list[Finding]
    steps: int
    ends: int
    stop: str = ""
    unjudged: tuple[str, ...] = ()


class EnvFindings(Findings):
    """Findings, with how many steps and ends of episodes they rest on."""

    def __init__(self, run: _Run, saved: SavedEnv) -> None:
        self.steps = run.steps
        self.episode_ends = run.ends
        self.coverage = " ".join([_coverage(run), *run.unjudged])
        if saved.batcher and not run.findings:
            self.coverage += (
                f" Not judged: the sub-envs' own dtypes and buffers, which `{saved.batcher}` may "
                "cast and copy. Check one sub-env too."
            )
        if saved.moved:
            self.coverage += (
                f" `{saved.moved[0]}` has state that could not be saved, as in a simulator or a "
                "worker, so reset the env before you use it."
            )
        super().__init__(run.findings, nothing=f"No drift found. {self.coverage}")

    def facts(self) -> Facts:
        return super().facts()  # It has every attribute, so the coverage too.

    def __repr__(self) -> str:
        return super().__repr__() + (f"\n\n{self.coverage}" if self.findings else "")

    def html(self) -> str:
        return super().html() + (markup.line(markup.prose(self.coverage)) if self.findings else "")


def check_env(env: Any, steps: int | None = None) -> EnvFindings:
    """Run a torchrl or gymnasium env with random actions, through the ends of its episodes.

    Each finding names the key and the first step (counted from 1; the first reset is 0) where a
    shape, a dtype or a key's presence drifts, a value is NaN or out of bounds, or a buffer is
    shared between steps. It also reports sub-envs that move in step or reach each other.
    Without `steps`, it takes 200 steps, and goes on to 1,000 until three episodes have ended.
    The env's attributes and seeding are put back afterwards, as is the global random state.
    """
    if _kind_of(env) is None:
        raise TypeError(_not_an_env(env))
    if steps is not None and (isinstance(steps, bool) or not isinstance(steps, Integral)):
        raise TypeError(f"steps must be a whole number, such as steps=200, but got {steps!r}.")
    if steps is not None and steps < 1:
        raise ValueError(f"steps must be at least 1, but got {steps}. Try steps=200.")
    with seeded(), SavedEnv(env, lambda value: _kind_of(value) is not None) as saved:
        run = _run(env, steps, SEED if saved.can_be_seeded else None)
        if not run.stop:
            verdict = _isolation(env)
            findings = [*run.findings, *map(with_lesson, verdict.findings)]
            run = replace(run, findings=findings, unjudged=(*run.unjudged, *verdict.unjudged))
    return EnvFindings(run, saved)


def _isolation(env: Any) -> Verdict:
    try:
        return isolation_of(env)
    except Exception as error:  # as when the env cannot be copied
        if is_from_signal(error):
            raise
        return Verdict(
            (), (f"Not judged: whether sub-envs reach each other: `{_headline(error)}`.",)
        )


def _run(env: Any, limit: int | None, seed: int | None) -> _Run:
    kind = _kind_of(env)
    if kind is None:
        return _Run([], 0, 0)
    driver, declaration = kind
    checks: dict[_Check, str] = {
        Forms(declaration): "shapes, dtypes and keys",
        Values(declaration): "values",
        SharedBuffers(): "shared buffers",
        Lockstep(): "sub-envs in step",
    }
    broken: dict[_Check, str] = {}
    call, steps, ends = When(0, is_reset=True), 0, 0
    failure: list[Finding] = []
    stop = ""
    try:
        for moment in driver.moments_of(env, seed):
            if isinstance(moment, When):
                if not moment.is_reset and _is_enough(steps, ends, limit):
                    break
                call = moment
                continue
            steps, ends = moment.when.step, ends + moment.when.ends
            leaves = moment.read()
            for check in [each for each in checks if each not in broken]:
                try:
                    check.see(moment, leaves)
                except Exception as error:  # It is ours, and no fault of the env's.
                    if is_from_signal(error):
                        raise
                    broken[check] = (
                        f"Not judged from {call} on: {checks[check]}, since tdtutor itself raised "
                        f"`{_headline(error)}`."
                    )
    except Exception as error:
        stop = f"The env raised {type(error).__name__} at {call}, so the check stopped there."
        failure = _explain_failure(error, call, driver.inner_envs(env), limit, seed)
    found = [with_lesson(finding) for check in checks for finding in check.findings()]
    known = {finding.key for finding in found} - {None}
    found += [finding for finding in failure if finding.key not in known]
    found.sort(key=lambda finding: finding.step or 0)
    return _Run(found, steps, ends, stop, tuple(broken.values()))


def _is_enough(steps: int, ends: int, limit: int | None) -> bool:
    if limit is not None:
        return steps >= limit
    return steps >= (FEWEST_STEPS if ends >= ENOUGH_ENDS else MOST_STEPS)


def _explain_failure(
    error: Exception, call: When, inner_envs: list[Any], limit: int | None, seed: int | None
) -> list[Finding]:
    if isinstance(error, OldProtocolError):
        fix = "Return `(observation, info)` from `reset`, and "
        fix += "`(observation, reward, terminated, truncated, info)` from `step`."
        return [with_lesson(Finding(str(error), fix, step=call.step, rule="api/env-protocol"))]
    diagnosed = [replace(finding, step=call.step) for finding in diagnose(error).findings[:1]]
    # A wrapper often raises, naming no key, on what the env inside it returned.
    for index, inner in enumerate(inner_envs):
        named = [
            finding for finding in _run(inner, limit, seed).findings if finding.key is not None
        ]
        if any(not finding.rule.startswith("alias/") for finding in named):
            entry = index if len(inner_envs) > 1 else None
            return [replace(finding, entry=entry) for finding in named]
    unexplained = Finding(
        cause=f"The env raised `{_headline(error)}` at {call}.",
        fix="Reset and step the env by hand to see the whole traceback, then check it again.",
        line=user_line(error),
        step=call.step,
        rule="env/raised",
    )
    return diagnosed or [unexplained]


def _headline(error: Exception) -> str:
    message = markup.clip(str(error).strip().partition("\n")[0], 200)
    return f"{type(error).__name__}: {message}"


def _kind_of(env: object) -> tuple[ModuleType, str] | None:
    for module, name, driver, declaration in _KINDS:
        if issubclass(type(env), getattr(sys.modules.get(module), name, ())):
            return import_module(f"tdtutor.checks.env.{driver}"), declaration
    return None


def _not_an_env(env: object) -> str:
    wanted = "check_env needs a torchrl or gymnasium env"
    if isinstance(env, str):
        return f"{wanted}, but got a name. Build it first: check_env(GymEnv({env!r}))."
    if callable(env) and (name := getattr(env, "__name__", None)):
        return f"{wanted}, but got {name} itself. Call it first, and pass the env it returns."
    return f"{wanted}, but got {type(env).__name__}. Pass a torchrl EnvBase or a gymnasium.Env."


def _coverage(run: _Run) -> str:
    steps = f"{run.steps:,} step{'s' * (run.steps != 1)}"
    if run.ends or run.stop:
        ends = f"{run.ends:,} episode end{'s' * (run.ends != 1)}"
        return f"Checked {steps} and {ends}. {run.stop}".strip()
    return (
        f"Checked {steps}, but no episode ended, so last steps and later resets are unchecked. "
        "Raise `steps`, or give the env a time limit."
    )
