"""Practise: get a notebook with one bug planted in a working program."""

import sys
from argparse import ArgumentParser, Namespace

from tdtutor.cli import locating
from tdtutor.course.delivery import deliver
from tdtutor.render.markup import printable


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=int, metavar="N", help="the same number gives everyone the same drill"
    )
    parser.add_argument("--kind", metavar="K", help="a kind of bug, or the id of its lesson")
    locating.add_options(parser)


def main(args: Namespace) -> int:
    from tdtutor.lesson.drills import catalogue, choosing, notebook

    course, workspace = locating.locate(args)
    drill = choosing.choose(course, workspace, args.seed, args.kind)
    for reason in catalogue.course_drills(course)[1]:
        print(printable(f"Left out: {reason}"), file=sys.stderr)
    if not workspace.exists:
        deliver(course, workspace)
        print(printable(f"Made a workspace for {course.title}."))
    follows_lessons = args.seed is None and args.kind is None
    if follows_lessons and not choosing.solved_kinds(course, workspace):
        print(
            "Drills follow the lessons that you solve. Until then, they come from the first ones."
        )
    path = notebook.write_notebook(drill, workspace)
    print("Open this notebook in JupyterLab, which `tdtutor start` runs:")
    print(path)
    return 0
