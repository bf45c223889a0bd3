"""Show a team's progress, and where the room is stuck."""

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tdtutor.course.files import check_output, encoding_name, write_through
from tdtutor.course.manifest import Course, load_course
from tdtutor.errors import UserError
from tdtutor.render.markup import printable

if TYPE_CHECKING:
    from tdtutor.room.facts import Room


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="progress files, workspaces or folders"
    )
    parser.add_argument("--format", choices=("text", "csv", "json", "html"), default="text")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write to this file")
    parser.add_argument(
        "--course", type=Path, metavar="DIR", help="your own course, for its options and hints"
    )
    parser.add_argument("--course-id", metavar="ID", help="default: the course that most are in")
    parser.add_argument(
        "--encoding", default="utf-8", metavar="NAME", help="of files with no byte order mark"
    )
    parser.add_argument(
        "--watch",
        type=float,
        nargs="?",
        const=10.0,
        metavar="SECONDS",
        help="refresh until Ctrl-C, every 10 seconds unless you say otherwise",
    )


def main(args: Namespace) -> int:
    from tdtutor.room.reports import START

    if args.watch is not None and not 0 < args.watch <= 86_400:
        raise UserError("--watch needs a number of seconds above 0, such as --watch 10.")
    if args.watch and args.format != "text" and not args.output:
        raise UserError(f"--watch with --format {args.format} needs a file. Add --output FILE.")
    if args.output:
        check_output(args.output, "--output", "a report", START)
    args.paths = [path.expanduser() for path in args.paths]
    args.course = _course(args)
    if args.watch:
        return _watch(args)
    room = _gather(args)
    if not room.learners:
        advice = "Give progress.jsonl files, workspaces, or a folder that holds them."
        raise UserError(printable("\n".join([f"No progress was found. {advice}", *room.notes])))
    _write(room, args)
    return 0


def _watch(args: Namespace) -> int:
    room = _gather(args)
    with suppress(KeyboardInterrupt):
        while True:
            if sys.stdout.isatty():
                print("\x1b[H\x1b[2J", end="")
            try:
                _write(room, args)
                news = f"Updated {time.strftime('%H:%M:%S')}"
            except OSError as error:  # On Windows, a reader locks the file for a moment.
                if not args.output:
                    raise
                news = f"Could not write {args.output} ({error.strerror}), and will try again"
            print(printable(f"{news}. Press Ctrl-C to stop."), flush=True)
            time.sleep(args.watch)
            room = _gather(args)
    if args.format == "html":
        _write(room, args, has_stopped=True)
    return 0


def _course(args: Namespace) -> Course | None:
    """A room's folder names its course. A workspace does too, but is its learner's to edit."""
    from tdtutor.room.store import SETTINGS, Settings

    if args.course:
        return load_course(args.course)
    for path in args.paths:
        with suppress(UserError, OSError):
            if (path / SETTINGS).is_file():
                return Settings.of(path).load_course()
    return None


def _gather(args: Namespace) -> "Room":
    from tdtutor.room.gathering import gather

    return gather(
        args.paths, args.course_id, args.output, encoding_name(args.encoding), args.course
    )


def _write(room: "Room", args: Namespace, has_stopped: bool = False) -> None:
    from tdtutor.room import reports
    from tdtutor.room.lead_page import Refresh, report_html

    if args.format == "html":
        text = report_html(room, Refresh(args.watch, has_stopped) if args.watch else None)
    else:
        formats = {
            "text": reports.report_text,
            "csv": reports.report_csv,
            "json": reports.report_json,
        }
        text = formats[args.format](room)
    if args.output:
        write_through(args.output, text.encode(errors="replace"))
    else:
        # The stream turns each \n into the platform's own line ending.
        print(text.replace("\r\n", "\n"), end="", flush=True)
    for note in room.notes:
        print(printable(note), file=sys.stderr)
