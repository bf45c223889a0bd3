"""`overview`: the lessons, and how far the learner has come."""

from dataclasses import dataclass
from html import escape
from urllib.parse import quote

from tdtutor.course.current import current_course, current_workspace
from tdtutor.course.manifest import Course
from tdtutor.course.progress import Log, Standing, standings
from tdtutor.course.workspace import Workspace
from tdtutor.render import markup
from tdtutor.render.plain import columns, count
from tdtutor.render.view import View

_MARKS = {"solved": "✓ solved", "started": "… started", "not started": "· not started"}
_TONES: dict[str, markup.Tone] = {"solved": "good", "started": "warn"}


def overview() -> "Overview":
    """The learner's progress through the course that this notebook is in."""
    return overview_of(current_course(), current_workspace())


def overview_of(course: Course, workspace: Workspace | None) -> "Overview":
    log = workspace.log() if workspace else Log()
    return Overview(course, standings(log.events, course.outline), log.trouble())


@dataclass(frozen=True, repr=False)
class Overview(View):
    course: Course
    standings: dict[str, Standing]
    trouble: str

    def __repr__(self) -> str:
        rows = [
            [str(number), lesson.id, f"{lesson.minutes} min", self._mark(lesson.id), lesson.title]
            for number, lesson in enumerate(self.course.lessons, 1)
        ]
        return f"{columns(rows)}\n\n{self._summary()}"

    def html(self) -> str:
        rows = []
        for number, lesson in enumerate(self.course.lessons, 1):
            link = f'<a href="{escape(quote(lesson.notebook))}">{markup.prose(lesson.title)}</a>'
            tone = _TONES.get(self.standings[lesson.id].status)
            status = markup.cell(self._mark(lesson.id), markup.tint(tone) if tone else "")
            rows.append([markup.cell(str(number)), markup.cell(link), status])
        summary = markup.line(f"<b>{markup.text(self._summary())}</b>")
        return summary + markup.table(rows, "font-size:13px")

    def _mark(self, lesson_id: str) -> str:
        standing = self.standings[lesson_id]
        partly = standing.status == "started" and standing.solved
        parts = f" ({len(standing.solved)} of {len(standing.exercises)})" if partly else ""
        return _MARKS[standing.status] + parts

    def _summary(self) -> str:
        lessons = self.course.lessons
        open_ones = [lesson for lesson in lessons if self.standings[lesson.id].status != "solved"]
        done = f"{len(lessons) - len(open_ones)} of {count(len(lessons), 'lesson')} solved."
        onward = f" Next: lesson {lessons.index(open_ones[0]) + 1}." if open_ones else ""
        return done + onward + (f" In the progress file: {self.trouble}." if self.trouble else "")
