"""Show a team's progress, and where the room is stuck."""

import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tdtutor.course import reports
from tdtutor.course.files import write_whole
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
    while args.watch:
        room = _gather(args)
        if sys.stdout.isatty():
            print("\x1b[H\x1b[2J", end="")
        _write(room, args)
        print(f"Updated {time.strftime('%H:%M:%S')}. Press Ctrl-C to stop.", flush=True)
        try:
            time.sleep(args.watch)
        except KeyboardInterrupt:
            return 0
    room = _gather(args)
    if not room.learners:
        advice = "Give progress.jsonl files, workspaces, or a folder that holds them."
        raise UserError(printable("\n".join([f"No progress was found. {advice}", *room.notes])))
    _write(room, args)
    return 0


def _gather(args: Namespace) -> Room:
    paths = [path.expanduser() for path in args.paths]
    return gather(paths, args.course_id, ignore=args.output)


def _write(room: Room, args: Namespace) -> None:
    if args.format == "html":
        text = reports.report_html(room, args.watch)
    else:
        formats = {
            "text": reports.report_text,
            "csv": reports.report_csv,
            "json": reports.report_json,
        }
        text = formats[args.format](room)
    if args.output:
        write_whole(args.output, text.encode(errors="replace"))
    else:
        # The stream turns each \n into the platform's own line ending.
        print(text.replace("\r\n", "\n"), end="", flush=True)
    for note in room.notes:
        print(printable(note), file=sys.stderr)
