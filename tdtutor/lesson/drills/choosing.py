"""Which drill comes next."""

import random
from collections import Counter

from tdtutor.course.manifest import Course, Lesson, suggestion
from tdtutor.course.progress import Standing, standings
from tdtutor.course.strength import strengths
from tdtutor.course.workspace import Workspace
from tdtutor.errors import UserError
from tdtutor.lesson.drills import catalogue
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.operators import KINDS

OPENING_KINDS = 3  # offered until a lesson is solved
SILENT_SHARE = 0.75  # at least, where the unseen programs have silent drills


def choose(course: Course, workspace: Workspace, seed: int | None, kind: str | None) -> Drill:
    drills, left_out = catalogue.course_drills(course)
    if not drills:
        advice = "Its author can add programs to its drills/ folder; see docs/drills.md."
        raise UserError(f"The course {course.id!r} has no drills. {next(iter(left_out), advice)}")
    if kind is not None:
        drills = _of_kind(drills, kind, course)
    if seed is not None:
        # Ids are digests, so neighbouring seeds give unrelated drills, and none gives the same.
        return drills[seed % len(drills)]
    weights = kind_weights(course, workspace, {drill.bug.kind for drill in drills})
    ready = [drill for drill in drills if drill.bug.kind in weights]
    pool = [drill for drill in ready if not catalogue.was_given(drill, workspace)] or ready
    # A program that is known can be solved by spotting what changed in it.
    earlier = catalogue.given(workspace)
    visits = Counter(drill.program for drill in earlier)
    fewest = min(visits[drill.program] for drill in pool)
    pool = [drill for drill in pool if visits[drill.program] == fewest]
    # A traceback often gives its bug away, and trains no method. So errors are the exception.
    silent = [drill for drill in pool if drill.is_silent]
    has_new_kind = {drill.bug.kind for drill in silent} - {drill.bug.kind for drill in earlier}
    follows_error = earlier and not earlier[-1].is_silent
    if has_new_kind or follows_error or random.random() < SILENT_SHARE:
        pool = silent or pool
    for last in earlier[-1:]:
        pool = [drill for drill in pool if drill.bug.kind != last.bug.kind] or pool
        edit = last.bug.sound.strip()
        pool = [drill for drill in pool if drill.bug.sound.strip() != edit] or pool
    kinds = sorted({drill.bug.kind for drill in pool})
    (chosen,) = random.choices(kinds, [weights[each] for each in kinds])
    return random.choice([drill for drill in pool if drill.bug.kind == chosen])


def kind_weights(course: Course, workspace: Workspace, kinds: set[str]) -> dict[str, float]:
    """The kinds that the learner is ready for: 1 for a mastered one, up to 6 for a missed one."""
    tried, solved = strengths(workspace.log().events), solved_kinds(course, workspace)
    weights = {
        kind: 3.0 if standing.solutions or standing.hints or standing.missed else 2.0
        for kind, standing in solved.items()
        if kind in kinds
    }
    if not weights:
        order = [kind for each in course.lessons for kind in _kinds_of(each, course, kinds)]
        weights = dict.fromkeys(order[:OPENING_KINDS] or kinds, 2.0)
    return {
        kind: 6 - 5 * tried[kind].score if kind in tried else weight
        for kind, weight in weights.items()
    }


def solved_kinds(course: Course, workspace: Workspace) -> dict[str, Standing]:
    """Each kind whose lesson is solved, with how that lesson went."""
    lessons = standings(workspace.log().events, course.outline)
    return {
        kind: lessons[lesson.id]
        for kind in KINDS
        for lesson in lessons_of(kind, course)
        if lessons[lesson.id].status == "solved"
    }


def lessons_of(kind: str, course: Course) -> list[Lesson]:
    return course.lessons_for(f"{kind}/")


def _kinds_of(lesson: Lesson, course: Course, kinds: set[str]) -> list[str]:
    return [kind for kind in sorted(kinds) if lesson in lessons_of(kind, course)]


def _of_kind(drills: list[Drill], name: str, course: Course) -> list[Drill]:
    kinds = {drill.bug.kind for drill in drills}
    names = {each.id: _kinds_of(each, course, kinds) for each in course.lessons}
    names |= {kind: [kind] for kind in kinds}
    if not names.get(name):
        is_known = name in names or name in KINDS
        advice = f"Choose from: {', '.join(sorted(kinds))}."
        if not is_known and "?" in (guess := suggestion(name, filter(names.get, names))):
            advice = f"{guess} {advice}"
        raise UserError(f"The course {course.id!r} has no drills of the kind {name!r}. {advice}")
    return [drill for drill in drills if drill.bug.kind in names[name]]
