"""Write the course as static HTML."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tdtutor.course.manifest import builtin_folder, load_course


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where to write the pages")
    parser.add_argument("--course", type=Path, metavar="DIR", help="default: the built-in course")
    parser.add_argument("--solutions", action="store_true", help="include the exercises' solutions")


def main(args: Namespace) -> int:
    from tdtutor.authoring.exporting import export_course

    course = load_course(args.course or builtin_folder())
    index = export_course(course, args.folder.expanduser().resolve(), args.solutions)
    print(f"Wrote {len(course.notebooks)} pages. Open {index}")
    return 0
