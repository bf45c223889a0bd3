"""Write and validate a course."""

from argparse import ArgumentParser, Namespace
from contextlib import chdir
from pathlib import Path

from tdtutor.course.manifest import load_course
from tdtutor.errors import UserError
from tdtutor.render.markup import printable


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    new = actions.add_parser("new", help="make a course folder, or add a lesson to one")
    refresh = actions.add_parser("refresh", help="run the notebooks and store their outputs")
    check = actions.add_parser("check", help="validate a course; the one command for CI")
    for action in (new, refresh, check):
        action.add_argument("folder", type=Path, metavar="DIR")
    new.add_argument("lesson", metavar="LESSON_ID")
    new.add_argument("--buggy", type=Path, metavar="FILE", help="draft the lesson from this script")
    new.add_argument("--fixed", type=Path, metavar="FILE", help="the same script, repaired")
    for action in (refresh, check):
        action.add_argument(
            "--lesson", action="append", default=[], help="only this lesson; may be repeated"
        )
    check.add_argument("--junit-xml", "--junit", type=Path, metavar="FILE", help="write JUnit XML")


def main(args: Namespace) -> int:
    return {"new": _new, "refresh": _refresh, "check": _check}[args.action](args)


def _new(args: Namespace) -> int:
    from tdtutor.authoring.scaffold import add_lesson
    from tdtutor.authoring.unwritten import TODO

    if bool(args.buggy) != bool(args.fixed):
        raise UserError("--buggy and --fixed go together: give the script and its repaired twin.")
    scripts = (args.buggy.expanduser(), args.fixed.expanduser()) if args.buggy else None
    for path in add_lesson(args.folder, args.lesson, scripts):
        print(printable(f"Wrote {path}"), flush=True)
    if scripts:
        print(f"The lesson runs. What is left is the story, at each {TODO[:-1]} mark.")
        print("`tdtutor author check` lists those, and proves the exercise.")
    else:
        print(
            "It passes as it is. Make it your own, then run `tdtutor author refresh` and `check`."
        )
    return 0


def _refresh(args: Namespace) -> int:
    from tdtutor.authoring.isolation import scratch_folder
    from tdtutor.authoring.refreshing import refresh_notebook
    from tdtutor.lesson.drills.catalogue import programs

    course = load_course(args.folder)
    for name in [course.lesson(one).notebook for one in args.lesson] or course.notebooks:
        changed = refresh_notebook(course, name)
        print(printable(f"{'Refreshed' if changed else 'Unchanged'} {name}"), flush=True)
    if args.lesson or not programs(course):
        return 0
    from tdtutor.lesson.drills.proving import refresh

    print("Planting the drills", flush=True)
    with scratch_folder() as empty, chdir(empty):  # A program may save a checkpoint.
        problems = [f"{file}: {message}" for file, message in refresh(course)]
    if problems:
        raise UserError(printable("\n".join(problems)))
    return 0


def _check(args: Namespace) -> int:
    from tdtutor.authoring.junit import check_junit_path, write_junit
    from tdtutor.authoring.problems import MENDED_BY_REFRESH, NO_FACTS
    from tdtutor.authoring.validation import check_course

    junit = args.junit_xml and args.junit_xml.expanduser()
    if junit:
        check_junit_path(junit)
    results = []
    for result in check_course(args.folder, args.lesson):
        results.append(result)
        print(printable(result.text()), flush=True)
    if junit:
        write_junit(junit, results)
    failed = sum(bool(result.problems) for result in results)
    print(f"{len(results) - failed} passed, {failed} failed")
    # A note of another kind, such as a placeholder, does not make the advice untrue.
    kinds = {each.kind for result in results for each in result.remarks}
    failures = {each.kind for result in results for each in result.problems}
    if kinds & MENDED_BY_REFRESH and failures <= MENDED_BY_REFRESH:
        print("No result has changed: `tdtutor author refresh` is all that is needed.")
    if NO_FACTS in failures:
        print(
            f"An earlier tdtutor stored the outputs marked [{NO_FACTS}], so a new wording cannot "
            "be told from a new result. Read those differences. If they are only wording, run "
            "`tdtutor author refresh` once."
        )
    return int(failed > 0)
