"""Get a fresh copy of a lesson, keeping yours as a backup."""

from argparse import ArgumentParser, Namespace

from tdtutor.cli import locating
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
    if course.folder == workspace.folder:
        raise UserError("This workspace's course folder was not found. Name it with --course.")
    for backup in reset(course, workspace, lesson):
        print(f"Your copy is kept as {backup}")
    print(f"{lesson.notebook} is fresh. If it is open, use File > Reload Notebook from Disk.")
    return 0
