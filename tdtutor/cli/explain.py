"""Match a pasted traceback or bug report to a lesson."""

import sys
from argparse import ArgumentParser, Namespace

from tdtutor.errors import UserError

SIZE_LIMIT = 2 * 1024 * 1024
_LIMIT_TEXT = f"{SIZE_LIMIT // 2**20} MiB"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help=f"a text file of up to {_LIMIT_TEXT}, or - for standard input",
    )
    parser.epilog = "Exits with 0 on a match, 1 when nothing matches, and 2 on bad input."


def main(args: Namespace) -> int:
    from tdtutor.pasted import decode, matches_in, report

    text = decode(_read(args.file))
    if not text.strip():
        raise UserError("The input is empty. Paste the traceback, down to its last line.")
    matches = matches_in(text)
    print(report(matches))
    return 0 if matches else 1


def _read(name: str) -> bytes:
    try:
        if name == "-":
            if sys.stdin.isatty():
                print("Paste the traceback, then press Ctrl-D (Windows: Ctrl-Z).", file=sys.stderr)
            data = sys.stdin.buffer.read(SIZE_LIMIT + 1)
        else:
            with open(name, "rb") as file:
                data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise UserError(
            f"Cannot read {name[:200]}: {error.strerror}. "
            "Give the path of a text file, or - to read standard input."
        ) from None
    if len(data) > SIZE_LIMIT:
        raise UserError(
            f"The input is too large: the size limit is {_LIMIT_TEXT}. "
            "Keep only the traceback, for example with `tail -n 300`."
        )
    return data
