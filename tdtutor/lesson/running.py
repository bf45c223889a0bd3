"""One seeded run of the user's code, and its outcome."""

import io
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from tdtutor.checks.follow.drawing import Drawer
from tdtutor.checks.seeding import seeded
from tdtutor.checks.watch.watching import Watch
from tdtutor.course.sources import NO_SOURCE, Source
from tdtutor.diagnosis import diagnose
from tdtutor.layout.describing import family_of, layout_of
from tdtutor.layout.summaries import Summary, bounded, message_of
from tdtutor.lesson.printing import transcribed
from tdtutor.lesson.shapes import SourceShapes
from tdtutor.records import Outcome
from tdtutor.render.facts import stored_form
from tdtutor.render.outcomes import NO_MESSAGE
from tdtutor.render.pictures import Drawing
from tdtutor.render.view import View
from tdtutor.trace.frames import user_line

LONGEST_DISPLAY = 4000


def run(
    call: Callable[[], object],
    failed: Callable[[BaseException], Outcome],
    source: Source = NO_SOURCE,
    drawer: Drawer | None = None,
    counts_leaks: bool = False,
) -> Outcome:
    """Call under `watch`, capturing prints, warnings and figures. Only an interrupt gets out.

    The outcome has the shapes and values that the lines of `source` made, and the drawer's picture.
    Only with `counts_leaks` does what the drawer finds change the outcome.
    """
    figures_before = _open_figures()
    shapes = SourceShapes(source)
    watched = Watch(observer=shapes.observe)
    with seeded(), transcribed() as transcript:
        try:
            with watched, shapes.traced(), drawer.on(watched.recorder) if drawer else nullcontext():
                result = call()
            outcome = _returned(result)
        except (Exception, SystemExit) as error:
            outcome = failed(error)
    if drawer and counts_leaks and outcome.status != "error" and (leaks := drawer.findings):
        if outcome.status == "ok":
            text = "\n".join(filter(None, [leaks[0].cause.partition("\n")[0], outcome.text]))
            outcome = replace(outcome, status="wrong", text=text)
        outcome = replace(outcome, finding=outcome.finding or leaks[0])
    if drawer and "tdtutor-elements" not in outcome.display:
        outcome = replace(outcome, elements=drawer.picture(outcome.status != "ok"))
    if outcome.status == "wrong" and not (outcome.finding or outcome.display):
        outcome = replace(outcome, finding=next(iter(watched.findings), None))
    return replace(
        outcome,
        printed=transcript.text(),
        figures=tuple(_take_figure(number) for number in sorted(_open_figures() - figures_before)),
        # A tool such as check_batch calls the variant again on pieces that the user never made.
        shapes=shapes.by_line(first_runs_only=bool(outcome.display)),
        values=shapes.values(first_runs_only=bool(outcome.display)),
    )


def failure(error: BaseException) -> Outcome:
    """A failed assertion marks a wrong result; anything else is an error."""
    finding = next(iter(diagnose(error).findings), None)
    if isinstance(error, AssertionError):
        message = message_of(error).replace("\n\n", "\n") or NO_MESSAGE
        return Outcome("wrong", message, user_line(error), finding=finding)
    message = f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")
    return Outcome("error", message, user_line(error), finding=finding)


def _returned(result: object) -> Outcome:
    if isinstance(result, Drawing):
        return Outcome("ok", "", picture=result.picture)
    if isinstance(result, View):
        text = bounded(repr(result), LONGEST_DISPLAY)
        has_findings = getattr(result, "findings", None)
        facts = tuple(stored_form(result.facts() or {}).items())
        return Outcome(
            "wrong" if has_findings else "ok", text, display=result.html(), display_facts=facts
        )
    if result is None:
        return Outcome("ok", "")
    summary = Summary(result)
    is_batch = family_of(result) in ("tensordict", "tensorclass", "lazy")
    return Outcome(
        "wrong" if summary.has_nan else "ok",
        summary.text,
        picture=layout_of(result) if is_batch else None,
        has_nan=summary.has_nan,
    )


def _open_figures() -> set[int]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return set(pyplot.get_fignums()) if pyplot else set()


def _take_figure(number: int) -> bytes:
    pyplot = sys.modules["matplotlib.pyplot"]
    png = io.BytesIO()
    pyplot.figure(number).savefig(png, format="png", bbox_inches="tight")
    pyplot.close(number)
    return png.getvalue()
