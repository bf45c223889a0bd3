"""Say what a pasted error message means, what to check, and which lessons may fit."""

import sys
from argparse import ArgumentParser, Namespace

from tdtutor.course.files import decode, encoding_name
from tdtutor.errors import UserError

SIZE_LIMIT = 2 * 1024 * 1024
_LIMIT_TEXT = f"{SIZE_LIMIT // 2**20} MiB"
_NOT_TEXT = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"%PDF-", b"PK\x03\x04", b"\x1f\x8b")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help=f"a text file of up to {_LIMIT_TEXT}, or - for standard input",
    )
    parser.add_argument(
        "--encoding", metavar="NAME", help="such as cp1252 or gbk; default: UTF-8, -16 or -32"
    )
    parser.epilog = "Exits with 0 on a match, 1 when nothing matches, and 2 on bad input."


def main(args: Namespace) -> int:
    from tdtutor.pasted import explain, report

    encoding = args.encoding and encoding_name(args.encoding)
    text = decode(_read(args.file), "replace", encoding)
    if not text.strip():
        raise UserError("The input is empty. Paste the traceback, down to its last line.")
    explanations = explain(text)
    print(report(explanations), flush=True)
    if lost := text.count("\ufffd"):
        print(
            f"tdtutor: {lost:,} character(s) of the input are not valid {encoding or 'UTF-8'}, and "
            "were read as \ufffd. If it has another encoding, name it, as in --encoding cp1252 "
            "(or cp1251, gbk, shift_jis).",
            file=sys.stderr,
        )
    return 0 if explanations else 1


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
    if data.startswith(_NOT_TEXT):
        raise UserError("This is an image, PDF or archive. Copy the traceback into a text file.")
    return data
