"""Write and validate a course."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tdtutor.course.manifest import load_course
from tdtutor.render.markup import printable


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    new = actions.add_parser("new", help="make a course folder, or add a lesson to one")
    refresh = actions.add_parser("refresh", help="run the notebooks and store their outputs")
    check = actions.add_parser("check", help="validate a course; the one command for CI")
    for action in (new, refresh, check):
        action.add_argument("folder", type=Path, metavar="DIR")
    new.add_argument("lesson", metavar="LESSON_ID")
    for action in (refresh, check):
        action.add_argument(
            "--lesson", action="append", default=[], help="only this lesson; may be repeated"
        )
    check.add_argument("--junit-xml", "--junit", type=Path, metavar="FILE", help="write JUnit XML")


def main(args: Namespace) -> int:
    return {"new": _new, "refresh": _refresh, "check": _check}[args.action](args)


def _new(args: Namespace) -> int:
    from tdtutor.authoring.scaffold import add_lesson

    for path in add_lesson(args.folder, args.lesson):
        print(f"Wrote {path}")
    print("It passes as it is. Make it your own, then run `tdtutor author refresh` and `check`.")
    return 0


def _refresh(args: Namespace) -> int:
    from tdtutor.authoring.refreshing import refresh_notebook

    course = load_course(args.folder)
    for name in [course.lesson(one).notebook for one in args.lesson] or course.notebooks:
        changed = refresh_notebook(course, name)
        print(printable(f"{'Refreshed' if changed else 'Unchanged'} {name}"), flush=True)
    return 0


def _check(args: Namespace) -> int:
    from tdtutor.authoring.junit import write_junit
    from tdtutor.authoring.validation import check_course

    results = []
    for result in check_course(args.folder, args.lesson):
        results.append(result)
        print(printable(result.text()), flush=True)
    if args.junit_xml:
        write_junit(args.junit_xml, results)
    failed = sum(bool(result.problems) for result in results)
    print(f"{len(results) - failed} passed, {failed} failed")
    return int(failed > 0)
