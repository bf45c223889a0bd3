"""List the lessons and your progress."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from tdtutor.cli import locating
from tdtutor.course.editions import Editions
from tdtutor.lesson.start_page import overview_of


def configure(parser: ArgumentParser) -> None:
    locating.add_options(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON list")


def main(args: Namespace) -> int:
    course, workspace = locating.locate(args)
    course = Editions.of(workspace).as_kept(course)
    overview = overview_of(course, workspace)
    if args.json:
        rows = [asdict(one) | overview.standings[one.id].figures() for one in course.lessons]
        print(json.dumps(rows, indent=2, ensure_ascii=False))
        if overview.trouble:
            print(f"In the progress file: {overview.trouble}.", file=sys.stderr)
        return 0
    print(repr(overview))
    if not workspace.exists:
        print(f"There is no workspace at {workspace.folder} yet. `tdtutor start` makes it.")
    return 0
