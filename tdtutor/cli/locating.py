"""The --course and --workspace options, and what they default to."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tdtutor.course.manifest import Course, builtin_folder, load_course
from tdtutor.course.workspace import IN_USE, Workspace, default_folder, enclosing_workspace


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--course", type=Path, metavar="DIR", help="a course folder (default: the built-in course)"
    )
    parser.add_argument(
        "--workspace",
        type=Path,
        metavar="DIR",
        help="your copy (default: the one in use, or ~/tdtutor-workspace/COURSE_ID)",
    )


def locate(args: Namespace) -> tuple[Course, Workspace]:
    named = Workspace(args.workspace.expanduser().resolve()) if args.workspace else None
    in_use = [each for each in (enclosing_workspace(Path.cwd()), _served_workspace()) if each]
    if args.course:
        course = load_course(args.course)
        matching = (each for each in in_use if each.state().course == course.id)
        return course, named or next(matching, Workspace(default_folder(course.id)))
    if workspace := named or next(iter(in_use), None):
        return workspace.source_course(), workspace
    course = load_course(builtin_folder())
    return course, Workspace(default_folder(course.id))


def _served_workspace() -> Workspace | None:
    """The workspace of the JupyterLab whose terminal this is."""
    folder = os.environ.get(IN_USE)
    return enclosing_workspace(Path(folder).resolve()) if folder else None
