"""Draw a run that another tool makes: a state of `compare`, a failed answer, or a drill's bug."""

import copy
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from torch import Tensor

from tdtutor.checks.follow.capture import Capture
from tdtutor.checks.follow.picturing import picture_of
from tdtutor.checks.follow.results import judge
from tdtutor.checks.follow.session import Following
from tdtutor.checks.follow.sources import batch_leaves
from tdtutor.checks.follow.statements import Named, codes_of
from tdtutor.checks.seeding import seeded
from tdtutor.errors import UserError
from tdtutor.records import Elements, Finding
from tdtutor.render.elements import Beside
from tdtutor.trace.elements.events import Kind
from tdtutor.trace.elements.marking import is_dense, leaves
from tdtutor.trace.elements.pieces import Description
from tdtutor.trace.recorder import Recorder


class Drawer:
    """`subject` is the function or class that the picture is about. Read it after `on`.

    Drawing begins at the first `mark`. With `said` it begins at once: loaders' and collectors'
    batches are marked, and so are the subject's arguments, in that way, if nothing else has.
    """

    def __init__(
        self,
        subject: Any,
        said: Description | None = None,
        has_driver: bool = False,
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        self._subject, self._said = subject, said
        self._has_driver, self._is_wanted = has_driver, is_wanted
        self.has_marked_arguments = False

    @contextmanager
    def on(self, recorder: Recorder) -> Iterator[None]:
        self._following = following = Following(recorder, is_whole_program=False, is_drawn=True)
        self._capture = capture = Capture(recorder, following, codes_of(self._subject))
        capture.has_driver, capture.is_wanted = self._has_driver, self._is_wanted
        capture.on_result = lambda result: judge(following.follower, result)
        capture.on_enter = self._mark_arguments
        if self._said is None:
            following.sources.hook_nothing()
        with following, capture:
            if self._said is not None:
                capture.start()
            yield

    @property
    def findings(self) -> list[Finding]:
        return self._following.findings

    @property
    def leaks(self) -> set[tuple[Kind, str]]:
        events = (leak.event for leak in self._following.follower.leaks.values())
        return {(event.kind, event.operation) for event in events}

    def picture(
        self, flags_leaks: bool, but_not: Container[tuple[Kind, str]] = ()
    ) -> Elements | None:
        return picture_of(self._capture, flags_leaks, but_not)

    def _mark_arguments(self, arguments: list[Named], is_called_by_tool: bool) -> None:
        follower, values = self._following.follower, tuple(each.value for each in arguments)
        with suppress(UserError):  # They have no rows.
            given = [leaf.value for leaf in leaves(values) if is_dense(leaf.value)]
            if any(map(follower.labels_of, given)):
                return
            if is_called_by_tool and self._label_copies(given):
                return
            if self._said is not None and (found := batch_leaves(values, self._said)):
                follower.mark(found, self._said)
                self.has_marked_arguments = True

    def _label_copies(self, given: list[Tensor]) -> bool:
        """`check_batch` hands the subject copies of the marked batch, made out of sight."""
        follower = self._following.follower
        marked = [tensor for each in self._capture.marked if is_dense(tensor := each())]
        for tensor in given:
            same = next((each for each in marked if _is_same(each, tensor)), None)
            if found := follower.labels_of(same):
                follower.shadows.write(tensor, found[0], found[1].number)
        return any(map(follower.labels_of, given))


def _is_same(one: Any, other: Tensor) -> bool:
    return (one.dtype, one.device) == (other.dtype, other.device) and one.equal(other)


def bug_beside_repair(
    bug: Callable[..., Any],
    repair: Callable[..., Any],
    arguments: Mapping[str, Any],
    **described: Any,
) -> Beside | None:
    """Call each on its own copy of the arguments, which `mark`'s keywords describe.

    Only a leak that the repair does not have is flagged. Gives None if the two look alike.
    """
    drawers = []
    for function in (bug, repair):
        try:
            given, said = copy.deepcopy((dict(arguments), Description(**described)))
        except RuntimeError:  # A tensor in the middle of autograd's graph cannot be copied.
            given, said = dict(arguments), Description(**described)
        drawers.append(drawer := Drawer(function, said))
        recorder = Recorder()
        with seeded(), suppress(Exception), drawer.on(recorder), recorder:
            function(**given)
    before, after = drawers[0].picture(True, drawers[1].leaks), drawers[1].picture(False)
    if before is None or after is None:
        return None
    beside = Beside((("With the bug", before), ("Repaired", after)))
    return beside if beside.differs else None
