"""The hub's settings, read from TDTUTOR_HUB_* variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tdtutor.course.manifest import Course, builtin_folder, load_course, suggestion
from tdtutor.errors import UserError

# What useradd accepts on every distribution.
NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
NAME_RULE = "must be up to 32 of a-z, 0-9, _ and -, and start with a letter"
DEFAULTS = {
    "TDTUTOR_HUB_COURSE": str(builtin_folder()),
    "TDTUTOR_HUB_GROUP": "tdtutor",
    "TDTUTOR_HUB_DIR": "/srv/tdtutor",
    "TDTUTOR_HUB_IDLE_MINUTES": "30",
}
_LONGEST_IDLE = 7 * 24 * 60


@dataclass(frozen=True)
class Settings:
    course: Course
    group: str
    folder: Path
    idle_seconds: int  # 0 keeps idle kernels

    @property
    def state(self) -> Path:
        return self.folder / "state"

    @property
    def workspaces(self) -> Path:
        return self.folder / "workspaces" / self.course.id


def read_settings(environment: Mapping[str, str]) -> Settings:
    given = _with_defaults(environment)
    try:
        course = load_course(Path(given["TDTUTOR_HUB_COURSE"]))
    except (UserError, OSError) as error:
        raise UserError(f"TDTUTOR_HUB_COURSE: {error}") from None
    folder = Path(given["TDTUTOR_HUB_DIR"]).expanduser().resolve()
    if folder.is_relative_to(course.folder):
        raise UserError(
            f"TDTUTOR_HUB_DIR is {folder}, inside the course, which every learner gets a copy of. "
            "Pick another folder."
        )
    if set("?%") & set(str(folder)):  # the database is named by a URL
        raise UserError(f"TDTUTOR_HUB_DIR is {folder}, but must have no ? or % in it.")
    idle_seconds = _seconds(given["TDTUTOR_HUB_IDLE_MINUTES"])
    return Settings(course, read_group(environment), folder, idle_seconds)


def read_group(environment: Mapping[str, str]) -> str:
    group = _with_defaults(environment)["TDTUTOR_HUB_GROUP"]
    if not NAME.fullmatch(group):
        raise UserError(f"TDTUTOR_HUB_GROUP is {group!r}, but {NAME_RULE}.")
    return group


def _with_defaults(environment: Mapping[str, str]) -> dict[str, str]:
    given = {name: text for name, text in environment.items() if name.startswith("TDTUTOR_HUB_")}
    for name, text in given.items():
        if name not in DEFAULTS:
            raise UserError(f"{name} is not a setting. {suggestion(name, DEFAULTS)}")
        if not text.strip():
            raise UserError(f"{name} is empty. Give it a value, or unset it.")
    return DEFAULTS | given


def _seconds(minutes: str) -> int:
    try:
        if 0 <= (value := float(minutes)) <= _LONGEST_IDLE:
            return max(1, round(value * 60)) if value else 0
    except ValueError:
        pass
    raise UserError(
        f"TDTUTOR_HUB_IDLE_MINUTES is {minutes!r}, but must be a number of minutes up to "
        f"{_LONGEST_IDLE}, or 0 to keep idle kernels."
    )
