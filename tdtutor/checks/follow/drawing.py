"""Draw a run that another tool makes: a state of `compare`, a failed answer, or a drill."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tdtutor.checks.follow.capture import Capture
from tdtutor.checks.follow.picturing import picture_of
from tdtutor.checks.follow.results import judge
from tdtutor.checks.follow.session import Following
from tdtutor.checks.follow.sources import batch_leaves
from tdtutor.checks.follow.statements import Named, codes_of
from tdtutor.errors import UserError
from tdtutor.records import Elements, Finding
from tdtutor.trace.elements.pieces import Description
from tdtutor.trace.recorder import Recorder


class Drawer:
    """`subject` is the function or class that the picture is about.

    Drawing begins at the first `mark`. With `marks_unasked` it begins at once: loaders' and
    collectors' batches are marked, and so are the subject's arguments if nothing else is.
    """

    def __init__(self, subject: Any, marks_unasked: bool = False, has_driver: bool = True) -> None:
        self._subject, self._marks_unasked, self._has_driver = subject, marks_unasked, has_driver
        self._following: Following | None = None
        self._capture: Capture | None = None

    @contextmanager
    def on(self, recorder: Recorder) -> Iterator[None]:
        following = Following(recorder, is_whole_program=False, is_drawn=True)
        capture = Capture(recorder, following, codes_of(self._subject))
        self._following, self._capture = following, capture
        capture.on_result = lambda result: judge(following.follower, result)
        if self._marks_unasked:
            capture.on_enter = self._mark_arguments
        else:
            following.sources.hook_nothing()
        with following, capture:
            if self._marks_unasked:
                capture.start()
            yield

    @property
    def findings(self) -> list[Finding]:
        return self._following.findings if self._following else []

    def picture(self, flags_leaks: bool) -> Elements | None:
        return self._capture and picture_of(self._capture, flags_leaks, self._has_driver)

    def _mark_arguments(self, arguments: list[Named]) -> None:
        assert self._following is not None
        follower, said = self._following.follower, Description()
        with suppress(UserError):  # They have no rows.
            found = batch_leaves(tuple(each.value for each in arguments), said)
            is_marked = any(follower.labels_of(leaf.value) for leaf in found)
            if found and not is_marked:
                follower.mark(found, said)
