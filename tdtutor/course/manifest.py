"""`course.toml`: what a course holds, and in which order."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NoReturn

from tdtutor.course.files import decode
from tdtutor.errors import UserError

FORMAT = 2
MANIFEST = "course.toml"
FACILITATOR_NOTES = "facilitator.md"  # for a workshop's lead, and in no workspace
EXPORT_MARKER = ".tdtutor-export"  # `tdtutor export` leaves it in a folder of pages
START_PAGE = "00_start_here.ipynb"
KINDS = ("reproduced", "re-enacted")
ID = re.compile(r"[^\W_][\w-]{0,63}")
ID_RULE = "must be up to 64 letters, digits, _ or -, and start with a letter or a digit"

_COURSE_FIELDS = ("format", "id", "title", "start", "pages", "short_path", "paths", "lessons")
_TYPE_NAMES = {str: "text in quotes", int: "a whole number", list: "a list in [brackets]"}


@dataclass(frozen=True)
class Lesson:
    id: str
    title: str
    minutes: int
    source: str
    kind: str
    notebook: str
    needs: tuple[str, ...]
    exercises: tuple[str, ...]
    part: str = ""  # the heading that it stands under
    rules: tuple[str, ...] = ()  # the rules whose findings it teaches; * matches anything


@dataclass(frozen=True)
class LessonPath:
    """A choice of lessons for one kind of reader."""

    title: str
    lessons: tuple[str, ...]


@dataclass(frozen=True)
class Course:
    folder: Path
    id: str
    title: str
    start: str
    pages: tuple[str, ...]  # notebooks that are not lessons
    short_path: tuple[str, ...]
    lessons: tuple[Lesson, ...]
    paths: tuple[LessonPath, ...] = ()

    @property
    def notebooks(self) -> tuple[str, ...]:
        return (self.start, *(lesson.notebook for lesson in self.lessons), *self.pages)

    @property
    def outline(self) -> dict[str, list[str]]:
        return {lesson.id: list(lesson.exercises) for lesson in self.lessons}

    def lesson(self, name: str) -> Lesson:
        """By id, or by its notebook's name or number."""
        for lesson in self.lessons:
            stem = PurePosixPath(lesson.notebook).stem
            if name in (lesson.id, lesson.notebook, stem):
                return lesson
        for number, lesson in enumerate(self.lessons, 1):
            if name.lstrip("0") == str(number):
                return lesson
        raise UserError(f"There is no lesson {name!r}. {suggestion(name, self.outline)}")

    def lesson_in(self, notebook: str) -> Lesson | None:
        return next((lesson for lesson in self.lessons if lesson.notebook == notebook), None)

    def lessons_for(self, rule: str) -> list[Lesson]:
        """The lessons that teach a rule's findings, in course order. One that names it leads."""
        teaching = [
            lesson
            for lesson in self.lessons
            if any(fnmatchcase(rule, pattern) for pattern in lesson.rules)
        ]
        return sorted(teaching, key=lambda lesson: rule not in lesson.rules)

    def exercise_file(self, exercise_id: str) -> Path:
        return self.folder / "exercises" / f"{exercise_id}.py"


def suggestion(name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(names)}."


def builtin_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "builtin_course"
    return in_wheel if in_wheel.is_dir() else package.parent / "notebooks"


def enclosing_course(start: Path) -> Path | None:
    return next((p for p in (start, *start.parents) if (p / MANIFEST).is_file()), None)


def load_course(folder: Path) -> Course:
    folder = folder.expanduser().resolve()
    if folder.name == MANIFEST:
        folder = folder.parent
    top = _Table(_read(folder / MANIFEST), folder, "")
    version = top.get("format", int)
    if not 1 <= version <= FORMAT:
        advice = "Upgrade tdtutor" if version > FORMAT else f"Write format = {FORMAT}"
        top.refuse("format", f"is {version}, but this tdtutor reads up to {FORMAT}. {advice}")
    top.allow_only(_COURSE_FIELDS)
    lessons: list[Lesson] = []
    for number, table in enumerate(top.tables("lessons"), 1):
        lessons.append(_lesson(table, number, lessons))
    if not lessons:
        top.refuse("lessons", "is empty. Add a [[lessons]] table")
    course = Course(
        folder=folder,
        id=top.identifier("id", top.get("id", str)),
        title=top.get("title", str),
        start=top.notebook("start", top.get("start", str, START_PAGE)),
        pages=tuple(top.notebook("pages", page) for page in top.texts("pages", [])),
        short_path=top.lesson_ids("short_path", lessons, "a lesson of this course"),
        lessons=tuple(lessons),
        paths=tuple(_path(table, lessons) for table in top.tables("paths", [])),
    )
    if len(set(course.notebooks)) < len(course.notebooks):
        top.refuse("start", "or `pages` names a notebook that is listed elsewhere. List it once")
    return course


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(
            f"{path.parent} is not a course: it has no {MANIFEST}. "
            "Check the folder's name, or make a course with `tdtutor author new DIR LESSON_ID`."
        )
    try:
        return tomllib.loads(decode(path.read_bytes()))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        at = re.search(r"at line (\d+)", str(error))
        lines = decode(path.read_bytes()).split("\n")
        quoted = f": {lines[int(at[1]) - 1].strip()[:120]!r}" if at else ""
        raise UserError(
            f"{path} is not valid TOML. {error}{quoted}. Text goes in straight double quotes, "
            "and paths use forward slashes."
        ) from None


def _lesson(table: "_Table", number: int, earlier: list[Lesson]) -> Lesson:
    table.allow_only(tuple(Lesson.__annotations__))
    lesson_id = table.identifier("id", table.get("id", str))
    default_notebook = f"{number:02}_{lesson_id}.ipynb"
    last_part = earlier[-1].part if earlier else ""
    lesson = Lesson(
        id=lesson_id,
        title=table.get("title", str),
        minutes=table.get("minutes", int),
        source=table.get("source", str),
        kind=table.get("kind", str),
        notebook=table.notebook("notebook", table.get("notebook", str, default_notebook)),
        needs=table.lesson_ids("needs", earlier, "an earlier lesson"),
        exercises=tuple(
            table.identifier("exercises", name) for name in table.texts("exercises", [lesson_id])
        ),
        # A part runs on until a lesson names the next one.
        part=table.get("part", str) if "part" in table.fields else last_part,
        rules=tuple(table.texts("rules", [])),
    )
    if lesson.minutes < 1:
        table.refuse("minutes", "must be 1 or more")
    if lesson.kind not in KINDS:
        table.refuse("kind", f"is {lesson.kind!r}. {suggestion(lesson.kind, KINDS)}")
    if not lesson.exercises:
        table.refuse("exercises", "is empty. A lesson is finished by solving one, so name one")
    for name in lesson.exercises:
        table.inside("exercises", f"exercises/{name}.py")
    for other in earlier:
        if other.id.casefold() == lesson.id.casefold():
            table.refuse("id", f"is {lesson.id!r}, as in an earlier lesson. Give each its own")
        if other.notebook == lesson.notebook:
            table.refuse("notebook", f"is also that of {other.id!r}. Give each lesson its own")
        if set(other.exercises) & set(lesson.exercises):
            table.refuse("exercises", f"repeats one of {other.id!r}. Give each lesson its own")
    return lesson


def _path(table: "_Table", lessons: list[Lesson]) -> LessonPath:
    table.allow_only(("title", "lessons"))
    table.get("lessons", list)
    return LessonPath(
        table.get("title", str), table.lesson_ids("lessons", lessons, "a lesson of this course")
    )


@dataclass(frozen=True)
class _Table:
    """One TOML table, whose mistakes are reported with the file and the field."""

    fields: dict[str, Any]
    folder: Path
    where: str

    def refuse(self, field: str, problem: str) -> NoReturn:
        stop = "" if problem.endswith((".", "?")) else "."
        raise UserError(f"{self.folder / MANIFEST}: {self.where}field `{field}` {problem}{stop}")

    def allow_only(self, known: tuple[str, ...]) -> None:
        for field in self.fields:
            if field not in known:
                self.refuse(field, f"is unknown. {suggestion(field, known)}")

    def get(self, field: str, kind: type, default: Any = None) -> Any:
        value = self.fields.get(field, default)
        if value is None:
            self.refuse(field, f"is missing. Add it, as {_TYPE_NAMES[kind]}")
        if type(value) is not kind:
            self.refuse(field, f"must be {_TYPE_NAMES[kind]}, not {value!r}")
        if isinstance(value, str) and not value.strip():
            self.refuse(field, "is empty. Fill it in")
        return _tidy(value) if isinstance(value, str) else value

    def tables(self, field: str, default: list[Any] | None = None) -> list["_Table"]:
        values = self.get(field, list, default)
        if not all(isinstance(value, dict) for value in values):
            self.refuse(field, f"must be written as [[{field}]] tables")
        return [
            _Table(fields, self.folder, f"{field.removesuffix('s')} {number}, ")
            for number, fields in enumerate(values, 1)
        ]

    def texts(self, field: str, default: list[str]) -> list[str]:
        values = self.get(field, list, default)
        if not all(isinstance(value, str) for value in values):
            self.refuse(field, f"must list text in quotes, not {values!r}")
        return [_tidy(value) for value in values]

    def identifier(self, field: str, value: str) -> str:
        if not ID.fullmatch(value):
            self.refuse(field, f"is {value!r}, but {ID_RULE}")
        return value

    def lesson_ids(self, field: str, lessons: list[Lesson], what: str) -> tuple[str, ...]:
        names = self.texts(field, [])
        for name in names:
            if name not in (lesson.id for lesson in lessons):
                self.refuse(field, f"names {name!r}, which is not the id of {what}")
        return tuple(names)

    def notebook(self, field: str, value: str) -> str:
        path = self.inside(field, value)
        if not path.endswith(".ipynb"):
            self.refuse(field, f"is {value!r}, but must name an .ipynb file")
        return path

    def inside(self, field: str, value: str) -> str:
        path = PureWindowsPath(value)  # reads both kinds of slash, and drives
        if not value.isprintable():
            self.refuse(field, f"is {value!r}, with a control character. Use forward slashes")
        # macOS writes accents as separate characters, and Linux tells the two spellings apart.
        spellings = [unicodedata.normalize(form, path.as_posix()) for form in ("NFC", "NFD")]
        name = next((name for name in spellings if (self.folder / name).exists()), spellings[0])
        if path.anchor or ".." in path.parts or not self._holds(name):
            self.refuse(field, f"is {value!r}, which leaves the course folder. Move the file in")
        return name

    def _holds(self, name: str) -> bool:
        return (self.folder / name).resolve().is_relative_to(self.folder)


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()
