"""Show a team's progress, and where the room is stuck."""

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from tdtutor.course import reports
from tdtutor.course.files import encoding_name, write_through
from tdtutor.course.progress import read_log
from tdtutor.course.room import Room, gather
from tdtutor.errors import UserError
from tdtutor.render.markup import printable


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="progress files, workspaces or folders"
    )
    parser.add_argument("--format", choices=("text", "csv", "json", "html"), default="text")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write to this file")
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
    if args.watch is not None and not 0 < args.watch <= 86_400:
        raise UserError("--watch needs a number of seconds above 0, such as --watch 10.")
    if args.watch and args.format != "text" and not args.output:
        raise UserError(f"--watch with --format {args.format} needs a file. Add --output FILE.")
    if args.output and args.output.is_file() and read_log(args.output).events:
        raise UserError(f"{args.output} holds a learner's progress. Pick another --output.")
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
                _write(room, args, reports.Refresh(args.watch))
                news = f"Updated {time.strftime('%H:%M:%S')}"
            except OSError as error:  # On Windows, a reader locks the file for a moment.
                if not args.output:
                    raise
                news = f"Could not write {args.output} ({error.strerror}), and will try again"
            print(printable(f"{news}. Press Ctrl-C to stop."), flush=True)
            time.sleep(args.watch)
            room = _gather(args)
    if args.format == "html":
        _write(room, args, reports.Refresh(args.watch, has_stopped=True))
    return 0


def _gather(args: Namespace) -> Room:
    paths = [path.expanduser() for path in args.paths]
    return gather(paths, args.course_id, args.output, encoding_name(args.encoding))


def _write(room: Room, args: Namespace, refresh: reports.Refresh | None = None) -> None:
    if args.format == "html":
        text = reports.report_html(room, refresh)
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
