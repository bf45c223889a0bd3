"""The --course and --workspace options, and what they default to."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tdtutor.course.manifest import MANIFEST, Course, builtin_folder, load_course
from tdtutor.course.workspace import Workspace, default_folder, enclosing_workspace


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--course", type=Path, metavar="DIR", help="a course folder (default: the built-in course)"
    )
    parser.add_argument(
        "--workspace",
        type=Path,
        metavar="DIR",
        help="your copy (default: the one you are in, or ~/tdtutor-workspace/COURSE_ID)",
    )


def locate(args: Namespace) -> tuple[Course, Workspace]:
    named = Workspace(args.workspace.expanduser().resolve()) if args.workspace else None
    if args.course:
        course = load_course(args.course)
        return course, named or Workspace(default_folder(course.id))
    workspace = named or enclosing_workspace(Path.cwd())
    if workspace is None:
        course = load_course(builtin_folder())
        return course, Workspace(default_folder(course.id))
    state = workspace.state()
    if state.source and (Path(state.source) / MANIFEST).is_file():
        return load_course(Path(state.source)), workspace
    builtin = load_course(builtin_folder())
    if state.course in ("", builtin.id):
        return builtin, workspace
    # The course has moved, or is on another machine. The workspace is a whole copy of it.
    return load_course(workspace.folder), workspace
