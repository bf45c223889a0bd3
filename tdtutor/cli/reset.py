"""Get a fresh copy of a lesson, keeping yours as a backup."""

from argparse import ArgumentParser, Namespace

from tdtutor.cli import locating
from tdtutor.course.backups import BACKUPS
from tdtutor.course.delivery import reset
from tdtutor.errors import UserError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("lesson", metavar="LESSON", help="its id or number, as in `tdtutor list`")
    locating.add_options(parser)


def main(args: Namespace) -> int:
    course, workspace = locating.locate(args)
    lesson = course.lesson(args.lesson)
    if not workspace.exists:
        raise UserError(
            f"There is no workspace at {workspace.folder}. "
            "Name yours with --workspace, or make one with `tdtutor start`."
        )
    for backup in reset(course, workspace, lesson.notebook):
        print(f"Your copy is kept as {backup}")
    print(
        f"{lesson.notebook} is fresh. If JupyterLab has it open, it puts your unsaved edits in "
        f"{BACKUPS}/ too, and reloads it. In another editor, save them under a new name first."
    )
    return 0
