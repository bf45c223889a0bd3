"""What a rule is, and the order in which rules are asked."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from importlib import import_module
from textwrap import dedent
from typing import Any, TypeVar

from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.scene import Scene, traced

Subject = TypeVar("Subject")
Judge = Callable[[Scene, Subject], Explanation | None]


class Priority(IntEnum):
    """One error often fits several rules. The one nearest to the cause is asked first.

    Rules of one priority must not answer the same error, so their order does not matter.
    """

    WORKER = 1  # The error came from another process, so the frames show only its messenger.
    TRACED = 2  # `watch` saw the line that did it, which no frame shows.
    INTERFACE = 3  # The code does not match the installed library, whatever the data is.
    CONTRACT = 4  # A storage, spec or lock refused the data. Failures below it only follow.
    LAST_BATCH = 5  # It says why the sizes clash that a later rule would only describe.
    ENTRIES = 6  # Entries that disagree single out the odd one, which no later rule can.
    DECLARATION = 7  # Data against the env's spec or a module's keys, wherever it then failed.
    CONTAINER = 8  # A TensorDict's keys or batch size, which name more than a bare tensor does.
    KIND = 9  # An operand's type, device or dtype, which a kernel checks before its shape.
    SHAPE = 10  # The operands' shapes, by the failed operation's own rules.
    LAST_RESORT = 11  # No cause is known, but the data that was refused can be named.
    UNEXPLAINED = 12  # Nothing is known but the tensors involved, and `watch` has their past.


@dataclass(frozen=True)
class Rule:
    id: str
    priority: Priority
    at: Callable[[Scene], Iterable[Any]]
    judge: Judge[Any]
    also: tuple[str, ...]
    summary: str
    example: str

    @property
    def needs_watch(self) -> bool:
        return self.at is traced

    def subjects(self, scene: Scene) -> Iterable[Any]:
        if scene.is_own_raise and not self.needs_watch:
            return ()
        return self.at(scene) if scene.is_data_error or scene.raised(*self.also) else ()

    def apply(self, scene: Scene) -> Explanation | None:
        return next(
            filter(None, (self.judge(scene, subject) for subject in self.subjects(scene))), None
        )


_registered: dict[str, Rule] = {}


def rule(
    id: str,
    priority: Priority,
    at: Callable[[Scene], Iterable[Subject]],
    also: tuple[str, ...] = (),
) -> Callable[[Judge[Subject]], Judge[Subject]]:
    """Registers a function that judges each subject that `at` finds, and returns None if unsure.

    `id` is "family/name", and a course's manifest maps it to a lesson. `also` names types of error
    to look at besides those that wrong data causes. The docstring gives a summary and an example.
    """

    def register(judge: Judge[Subject]) -> Judge[Subject]:
        if id in _registered:
            raise ValueError(f"Two rules have the id {id!r}.")
        summary, _, example = inspect.cleandoc(judge.__doc__ or "").partition("\n\nExample:\n")
        _registered[id] = Rule(id, priority, at, judge, also, summary, dedent(example))
        return judge

    return register


@cache
def all_rules() -> tuple[Rule, ...]:
    """Every rule under `diagnosis/rules`, in the order in which they are asked."""
    package = import_module("tdtutor.diagnosis.rules")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        import_module(module.name)
    return tuple(sorted(_registered.values(), key=lambda each: (each.priority, each.id)))


def later_explanation(scene: Scene, after: Priority) -> Explanation | None:
    """What would be said if no rule up to this priority answered, for a rule that adds to it."""
    explanations = (each.apply(scene) for each in all_rules() if each.priority > after)
    return next(filter(None, explanations), None)
