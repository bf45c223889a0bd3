"""`follow`: call a function once, and see whose data each element of each line is."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

from tdtutor.checks.follow.capture import Capture
from tdtutor.checks.follow.picturing import picture_of
from tdtutor.checks.follow.results import judge
from tdtutor.checks.follow.session import Following
from tdtutor.checks.follow.sources import batch_leaves
from tdtutor.checks.follow.statements import Named, codes_of, names_for
from tdtutor.course.teaching import with_lesson
from tdtutor.errors import UserError
from tdtutor.records import Elements
from tdtutor.render.elements import Beside, elements_html
from tdtutor.render.facts import Facts
from tdtutor.render.findings import FindingList, Findings
from tdtutor.render.plain import count
from tdtutor.render.view import View
from tdtutor.trace.elements.pieces import Description, Pieces
from tdtutor.trace.recorder import Recorder


class Followed(View):
    """`result` is what the function returned. `judged` is false if labels were lost on the way."""

    def __init__(self, result: Any, following: Following, capture: Capture) -> None:
        self._capture = capture
        batches = following.follower.batches
        self.result = result
        self.findings = FindingList(map(with_lesson, following.findings))
        self.pieces = batches[0].pieces if batches else None
        self.notes = following.gaps
        if not any(batch.has_arrived for batch in batches):
            self.notes.append(
                "Not followed to an end: no tensor in the result came from the batch."
            )
        self.judged = bool(self.findings) or not self.notes

    def _display(self) -> Findings:
        nothing = "Not judged: no leak was seen, but some of the data could not be followed."
        if self.judged and self.pieces:
            nothing = f"Followed {_pieces_text(self.pieces)}. None reaches another."
        return Findings(self.findings, nothing=nothing, notes=self.notes)

    @cached_property
    def picture(self) -> Beside:
        """The lines and their grids, to display without the findings."""
        picture = picture_of(self._capture)
        return Beside((("", picture),) if picture else ())

    def facts(self) -> Facts:
        return {**self._display().facts(), "picture": self.picture}

    def __repr__(self) -> str:
        return f"{self.picture!r}\n\n{self._display()!r}".lstrip("\n")

    def html(self) -> str:
        picture = self.picture.html() if self.picture.pictures else elements_html(Elements((), ()))
        return picture + self._display().html()


def _pieces_text(pieces: Pieces) -> str:
    noun = pieces.noun if pieces.ends is None else pieces.episode_noun
    padding = " and their padding" * (not pieces.real.all())
    return count(pieces.size, noun) + padding + ", step by step" * pieces.is_causal


def followed(function: Callable[..., Any], inputs: tuple[Any, ...], said: Description) -> Followed:
    __tracebackhide__ = True
    recorder = Recorder()
    with Following(recorder, is_whole_program=False, is_drawn=True) as following:
        capture = Capture(recorder, following, codes_of(function))
        if inputs:
            following.follower.mark(batch_leaves(inputs, said), said)
            capture.top.marked = [capture.shots(map(Named, names_for(function, inputs), inputs))]
        try:
            with capture, recorder:
                capture.start()
                result = function(*inputs)
        except Exception as error:
            _show_with(error, picture_of(capture))
            raise
        judge(following.follower, result)
        capture.end_with(result)
        return Followed(result, following, capture)


def _show_with(error: Exception, picture: Elements | None) -> None:
    """The error itself goes on, with its own type, message and traceback."""
    if picture is None:
        return
    view = Beside((("What follow saw, up to the error", picture),))
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        sys.modules["IPython"].display.display(view)
    else:
        error.add_note(f"\n{view}")


def follow(
    function: Callable[..., Any],
    *inputs: Any,
    mask: Any = None,
    ends: Any = None,
    groups: Any = None,
    causal: bool = False,
    batch_axis: int = 0,
    time_axis: int = 1,
) -> Followed:
    """Call `function(*inputs)` once, and follow each element of the inputs through it.

    A piece is a row, unless `groups` gives each row's group, or `ends` is true on the last step
    of each episode or packed document. `mask` is true on real positions. With `causal=True`, no
    step may read a later one. For time-major data, pass `batch_axis=1`.
    """
    __tracebackhide__ = True
    if not callable(function):
        raise UserError(
            f"`follow` was given a {type(function).__name__} in place of a function. Pass the "
            "function itself and then its inputs, as in `follow(model, observations)`."
        )
    return followed(
        function, inputs, Description(mask, ends, groups, causal, batch_axis, time_axis)
    )
