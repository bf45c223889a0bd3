import os


class UserError(Exception):
    """Bad input. The message names the cause and the next step, so it needs no traceback."""

    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self}"]


def course_is_missing() -> str:
    """What to install, if this is the light distribution, which has the course's manifest alone."""
    folder = os.path.join(os.path.dirname(__file__), "builtin_course")
    if not os.path.isdir(folder) or os.listdir(folder) != ["course.toml"]:
        return ""
    return (
        "needs the whole course, and this is tdtutor-toolkit. In an environment of its own, or "
        "after `pip uninstall tdtutor-toolkit`, run `pip install PATH_TO_CLONE` or "
        "`pip install git+REPOSITORY_URL`."
    )
