"""`overview`: the lessons, and how far the learner has come."""

from dataclasses import dataclass
from html import escape
from itertools import groupby
from urllib.parse import quote

from tdtutor.course.current import current_course, current_workspace
from tdtutor.course.manifest import Course, Lesson, LessonPath
from tdtutor.course.progress import Log, Standing, standings
from tdtutor.course.workspace import Workspace
from tdtutor.render import markup
from tdtutor.render.facts import Facts
from tdtutor.render.plain import columns, count
from tdtutor.render.view import View

_MARKS = {"solved": "✓", "started": "…", "not started": "·"}
_TONES: dict[str, markup.Tone] = {"solved": "good", "started": "warn"}


def overview() -> "Overview":
    """The learner's progress through the course that this notebook is in."""
    return overview_of(current_course(), current_workspace())


def overview_of(course: Course, workspace: Workspace | None) -> "Overview":
    log = workspace.log() if workspace else Log()
    latest = next((event["lesson"] for event in reversed(log.events) if "lesson" in event), "")
    return Overview(course, standings(log.events, course.outline), log.trouble(), latest)


@dataclass(frozen=True, repr=False)
class Overview(View):
    course: Course
    standings: dict[str, Standing]
    trouble: str
    latest: str = ""  # the lesson of the last event

    def facts(self) -> Facts:
        lessons = {
            f"lesson {at}": [one.id, one.title, one.part, one.notebook, one.minutes]
            + [self.progress_text(one.id)]
            for at, one in enumerate(self.course.lessons, 1)
        }
        return lessons | {"paths": paths_of(self.course), "trouble": self.trouble}

    def __repr__(self) -> str:
        rows = [
            [str(number), lesson.id, f"{lesson.minutes} min", self._mark(lesson.id), lesson.title]
            for number, lesson in enumerate(self.course.lessons, 1)
        ]
        lines = iter(columns(rows).split("\n"))
        parts = [
            "\n".join([*filter(None, [part]), *(next(lines) for _ in lessons)])
            for part, lessons in groupby(self.course.lessons, lambda lesson: lesson.part)
        ]
        return "\n\n".join([*parts, "\n".join([self._summary(), *self._path_lines()])])

    def html(self) -> str:
        rows = []
        for part, lessons in groupby(self.course.lessons, lambda lesson: lesson.part):
            if part:
                heading = f'<th colspan="3" style="text-align:left">{markup.prose(part)}</th>'
                rows.append([heading])
            rows += map(self._row, lessons)
        lines = [f"<b>{markup.text(self._summary())}</b>", *map(markup.text, self._path_lines())]
        body = "".join(map(markup.line, lines)) + markup.table(rows, "font-size:13px")
        # The JupyterLab extension finds the output by this class, and keeps it up to date.
        return f'<div class="tdtutor-overview">{body}</div>'

    def number(self, lesson: Lesson) -> int:
        return self.course.lessons.index(lesson) + 1

    def progress_text(self, lesson_id: str) -> str:
        standing = self.standings[lesson_id]
        solved = len(standing.solved & standing.exercises)
        partly = standing.status == "started" and solved
        return standing.status + (f" ({solved} of {len(standing.exercises)})" if partly else "")

    def _row(self, lesson: Lesson) -> list[str]:
        link = f'<a href="{escape(quote(lesson.notebook))}">{markup.prose(lesson.title)}</a>'
        tone = _TONES.get(self.standings[lesson.id].status)
        status = markup.cell(self._mark(lesson.id), markup.tint(tone) if tone else "")
        return [markup.cell(str(self.number(lesson))), markup.cell(link), status]

    def _mark(self, lesson_id: str) -> str:
        return f"{_MARKS[self.standings[lesson_id].status]} {self.progress_text(lesson_id)}"

    def _summary(self) -> str:
        lessons = self.course.lessons
        open_ones = [lesson for lesson in lessons if self.standings[lesson.id].status != "solved"]
        done = f"{len(lessons) - len(open_ones)} of {count(len(lessons), 'lesson')} solved."
        onward = f" Next: lesson {self.number(open_ones[0])}." if open_ones else ""
        return done + onward + (f" In the progress file: {self.trouble}." if self.trouble else "")

    def _path_lines(self) -> list[str]:
        lines = []
        for path in paths_of(self.course):
            numbers = ", ".join(str(self.number(self.course.lesson(one))) for one in path.lessons)
            solved = sum(self.standings[one].status == "solved" for one in path.lessons)
            lines.append(f"{path.title} ({numbers}): {solved} of {len(path.lessons)} solved.")
        return lines


def paths_of(course: Course) -> list[LessonPath]:
    short = [LessonPath("Short of time", course.short_path)] if course.short_path else []
    return [*short, *course.paths]
