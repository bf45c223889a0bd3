"""One seeded run of the user's code, and its outcome."""

import io
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace

from tdtutor.checks.seeding import seeded
from tdtutor.diagnosis import diagnose
from tdtutor.layout.describing import family_of, layout_of
from tdtutor.layout.summaries import bounded, message_of, summary_of
from tdtutor.recording.frames import user_line
from tdtutor.records import Outcome
from tdtutor.render.outcomes import NO_MESSAGE
from tdtutor.render.pictures import Drawing


def run(call: Callable[[], object], failed: Callable[[BaseException], Outcome]) -> Outcome:
    """Call, capturing prints, warnings and figures. Only an interrupt gets out."""
    printed = io.StringIO()
    figures_before = _open_figures()
    with (
        seeded(),
        redirect_stdout(printed),
        redirect_stderr(printed),
        warnings.catch_warnings(record=True) as warned,
    ):
        try:
            outcome = _succeeded(call())
        except (Exception, SystemExit) as error:
            outcome = failed(error)
    notes = dict.fromkeys(f"{w.category.__name__}: {w.message}\n" for w in warned)
    return replace(
        outcome,
        printed=bounded((printed.getvalue() + "".join(notes)).rstrip()),
        figures=tuple(_take_figure(number) for number in sorted(_open_figures() - figures_before)),
    )


def failure(error: BaseException) -> Outcome:
    """A failed assertion marks a wrong result; anything else is an error."""
    finding = next(iter(diagnose(error).findings), None)
    if isinstance(error, AssertionError):
        message = message_of(error).replace("\n\n", "\n") or NO_MESSAGE
        return Outcome("wrong", message, user_line(error), finding=finding)
    message = f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")
    return Outcome("error", message, user_line(error), finding=finding)


def _succeeded(result: object) -> Outcome:
    if isinstance(result, Drawing):
        return Outcome("ok", "", picture=result.picture)
    is_batch = family_of(result) in ("tensordict", "tensorclass", "lazy")
    text = "" if result is None else summary_of(result)
    return Outcome("ok", text, picture=layout_of(result) if is_batch else None)


def _open_figures() -> set[int]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return set(pyplot.get_fignums()) if pyplot else set()


def _take_figure(number: int) -> bytes:
    pyplot = sys.modules["matplotlib.pyplot"]
    png = io.BytesIO()
    pyplot.figure(number).savefig(png, format="png", bbox_inches="tight")
    pyplot.close(number)
    return png.getvalue()
