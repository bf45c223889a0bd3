"""The course panel, as HTML for the extension's stylesheet."""

from dataclasses import dataclass
from html import escape
from itertools import groupby
from pathlib import PurePosixPath

from tdtutor.course.manifest import Lesson, LessonPath
from tdtutor.course.strength import Strength
from tdtutor.lesson.start_page import Overview, paths_of
from tdtutor.render import markup
from tdtutor.server.bookmarks import Bookmarks
from tdtutor.server.controls import button, note

RECENT_DRILLS = 5
_PLAIN = "jp-mod-styled tdtutor-button"


def trouble_html(message: str) -> str:
    return f"<header><h2>Course</h2></header><section>{note(message)}</section>"


@dataclass(frozen=True)
class Panel:
    overview: Overview
    bookmarks: Bookmarks
    outdated: list[str]
    update: str  # what else is new in the course
    has_drills: bool
    drills: dict[str, str]  # the learner's drill notebooks, oldest first, and how each stands
    strengths: list[Strength]

    def html(self) -> str:
        course = self.overview.course
        title = button(markup.prose(course.title), "open", course.start)
        tools = button("Field guide", "search", style=_PLAIN)
        tools += button("New drill", "new-drill", style=_PLAIN) * self.has_drills
        trouble = self.overview.trouble and note(f"In the progress file: {self.overview.trouble}.")
        return (
            f"<header><h2>{title}</h2></header>"
            f"<section>{self._progress()}{self._onward()}"
            f'<div class="tdtutor-buttons">{tools}</div>{self._path_menu()}{trouble}'
            f"{self._update()}</section>"
            f'<div class="tdtutor-scroller">{self._parts()}{self._practice()}</div>'
        )

    def onward_lesson(self) -> Lesson | None:
        """The lesson that was last worked in or, once that is solved, the next one that is not."""
        lessons, last = self._lessons(), self._last_lesson()
        at = lessons.index(last) if last in lessons else 0
        return next((one for one in lessons[at:] + lessons[:at] if not self._solved(one)), None)

    def _last_lesson(self) -> Lesson | None:
        course = self.overview.course
        # Work done in another editor leaves progress, but no bookmark.
        recorded = next((one for one in course.lessons if one.id == self.overview.latest), None)
        return course.lesson_in(self.bookmarks.last_lesson) or recorded

    def _path(self) -> LessonPath | None:
        paths = paths_of(self.overview.course)
        return next((path for path in paths if path.title == self.bookmarks.path), None)

    def _lessons(self) -> list[Lesson]:
        course, path = self.overview.course, self._path()
        by_id = {lesson.id: lesson for lesson in course.lessons}
        return [by_id[name] for name in path.lessons] if path else list(course.lessons)

    def _solved(self, lesson: Lesson) -> bool:
        return self.overview.standings[lesson.id].status == "solved"

    def _progress(self) -> str:
        lessons = self._lessons()
        solved = sum(map(self._solved, lessons))
        left = sum(lesson.minutes for lesson in lessons if not self._solved(lesson))
        time_left = f"{left // 60} h {left % 60:02} min" if left >= 60 else f"{left} min"
        return (
            f'<div class="tdtutor-tally"><span>{solved} of {len(lessons)} solved</span>'
            f"<span>{f'{time_left} left' if left else ''}</span></div>"
            f'<progress aria-label="Lessons solved" value="{solved}" max="{len(lessons)}">'
            "</progress>"
        )

    def _onward(self) -> str:
        if (lesson := self.onward_lesson()) is None:
            return note("All solved." + " Drills keep you in practice." * self.has_drills)
        label = "Continue where I left off" if self._last_lesson() else "Start"
        name = f"{self.overview.number(lesson)}. {markup.prose(lesson.title)}"
        style = f"{_PLAIN} jp-mod-accept tdtutor-onward"
        return button(f"<b>{label}</b> <span>{name}</span>", "continue", lesson.notebook, style)

    def _update(self) -> str:
        control = button("Get the update", "update", style=_PLAIN)
        return self.update and f'<div class="tdtutor-update">{note(self.update)}{control}</div>'

    def _path_menu(self) -> str:
        options = "".join(
            f'<option value="{escape(path.title)}"{" selected" * (path == self._path())}>'
            f"{escape(path.title)}</option>"
            for path in paths_of(self.overview.course)
        )
        return options and (
            '<select aria-label="Path through the course" data-command="tdtutor:choose-path">'
            f'<option value="">All lessons</option>{options}</select>'
        )

    def _parts(self) -> str:
        return "".join(
            (part and f"<h3>{markup.prose(part)}</h3>")
            + f"<ul>{''.join(map(self._lesson_row, lessons))}</ul>"
            for part, lessons in groupby(self._lessons(), lambda lesson: lesson.part)
        )

    def _lesson_row(self, lesson: Lesson) -> str:
        status = self.overview.standings[lesson.id].status
        facts = [f"{lesson.minutes} min"]
        if status != "not started":
            facts.append(self.overview.progress_text(lesson.id))
        if lesson.notebook in self.outdated:
            facts.append('<em class="tdtutor-newer">newer version</em>')
        mark = "✓" if status == "solved" else self.overview.number(lesson)
        row = (
            f'<span class="tdtutor-mark" data-status="{status}">{mark}</span> '
            f"<span>{markup.prose(lesson.title)} <small>{' · '.join(facts)}</small></span>"
        )
        return f"<li>{button(row, 'open', lesson.notebook, 'tdtutor-row')}</li>"

    def _practice(self) -> str:
        paths = list(self.drills)
        recent = "".join(map(self._drill_row, reversed(paths[-RECENT_DRILLS:])))
        if len(self.drills) > RECENT_DRILLS:
            folder = str(PurePosixPath(paths[0]).parent)
            recent += (
                f"<li>{button(f'All {len(self.drills)}…', 'open', folder, 'tdtutor-row')}</li>"
            )
        kinds = "".join(map(self._strength_row, self.strengths))
        return (kinds and f"<h3>Strength by kind</h3><ul>{kinds}</ul>") + (
            recent and f"<h3>Your drills</h3><ul>{recent}</ul>"
        )

    def _drill_row(self, path: str) -> str:
        name, about = markup.text(PurePosixPath(path).stem), markup.text(self.drills[path])
        row = f"<span>{name} <small>{about}</small></span>"
        return f"<li>{button(row, 'open', path, 'tdtutor-row')}</li>"

    def _strength_row(self, strength: Strength) -> str:
        facts = f"{strength.level} · {strength.solved} of {strength.drills} solved"
        row = (
            f'<progress aria-hidden="true" value="{strength.score}"></progress> '
            f"<span>{markup.text(strength.kind)} <small>{facts}</small></span>"
        )
        for lesson in self.overview.course.lessons_for(f"{strength.kind}/"):
            return f"<li>{button(row, 'open', lesson.notebook, 'tdtutor-row')}</li>"
        return f'<li><div class="tdtutor-row">{row}</div></li>'
