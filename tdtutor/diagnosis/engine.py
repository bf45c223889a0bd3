"""From an exception to its findings: ask the rules in turn, then add origins and lessons."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from tdtutor.adapters.objects import type_name
from tdtutor.adapters.torch import without_torch_functions
from tdtutor.course.teaching import with_lesson
from tdtutor.diagnosis.conflicts import CallConflict
from tdtutor.diagnosis.explanations import Explanation, finding_of
from tdtutor.diagnosis.operations import operations
from tdtutor.diagnosis.origins.search import with_origin
from tdtutor.diagnosis.origins.workers import worker_findings
from tdtutor.diagnosis.registry import all_rules
from tdtutor.diagnosis.scene import Scene, scenes_of
from tdtutor.records import Finding
from tdtutor.render.findings import Findings
from tdtutor.trace.failures import graph_of

logger = logging.getLogger("tdtutor.diagnosis")
logger.addHandler(logging.NullHandler())

_MOST_MEMBERS = 10  # of an exception group, however nested
_FOR_WATCH = re.compile(r"\bnan\b|backward|inplace|shape|size|dim|dtype|tensor", re.IGNORECASE)
_WATCH_NOTE = (
    "A run under watch() would tell more: the real operands, and the lines that made them."
)


def findings_for(error: BaseException) -> Findings:
    result = Findings(nothing=f"No diagnosis: no rule explains this {type_name(error)}.")
    pending = [error]
    with without_torch_functions():
        for member in pending:
            with _reporting("engine", result):
                found = _diagnose(member, result)
                result.findings += map(with_lesson, found)
                if not found and issubclass(type(member), BaseExceptionGroup):
                    members = vars(BaseExceptionGroup)["exceptions"].__get__(member)
                    pending += members[: _MOST_MEMBERS + 1 - len(pending)]
    return result


def _diagnose(error: BaseException, result: Findings) -> list[Finding]:
    scenes, found = scenes_of(error), []
    has_more = any(map(_is_for_watch, scenes[:1]))
    if answer := _first_answer(scenes, result):
        rule_id, scene, explanation = answer
        line = scene.line if scene.user else None
        found = [finding_of(each, rule_id, line) for each in (explanation, *explanation.others)]
        has_more = any(type(each) is not CallConflict for each in explanation.conflicts)
        if scene.graph:
            with _reporting("origins", result):
                found[0] = with_origin(found[0], scene, explanation)
    if has_more and graph_of(error) is None:
        is_nan = any("nan" in scene.message for scene in scenes)
        result.notes = [
            _WATCH_NOTE.replace("watch()", "watch(values=True)" if is_nan else "watch()")
        ]
    return worker_findings(error, graph_of(error), found)


def _is_for_watch(scene: Scene) -> bool:
    """Whether torch failed on something that only a record of the run could explain."""
    is_gone = scene.last.is_user and any(each.gone for each in operations(scene))
    is_torchs = (is_gone and scene.raised("RuntimeError")) or scene.last.package == "torch"
    return is_torchs and bool(_FOR_WATCH.search(scene.message))


def _first_answer(scenes: list[Scene], result: Findings) -> tuple[str, Scene, Explanation] | None:
    for rule in all_rules():
        with _reporting(rule.id, result):
            for scene in scenes:
                if explanation := rule.apply(scene):
                    return rule.id, scene, explanation
    return None


@contextmanager
def _reporting(name: str, result: Findings) -> Iterator[None]:
    """A rule that breaks, as a new release of a library may make it, must not silence the rest."""
    try:
        yield
    except Exception as error:
        logger.exception("%s broke", name)
        result.errors.append(f"{name}: {type_name(error)}: {error}")
