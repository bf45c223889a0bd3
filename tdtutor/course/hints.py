"""Progress names a hint by its digest, so that the lead can read it and the learner cannot."""

import ast
import hashlib
from collections.abc import Sequence
from pathlib import Path

from tdtutor.course.files import decode_source


def hint_field(exercise_file: Path, hints: Sequence[str]) -> dict[str, str]:
    """For a failed `check` event. A hint made at run time may quote the learner's output."""
    is_written = hints and hints[0] in _texts(_parse(exercise_file))
    return {"hint": digest(hints[0])} if is_written else {}


def first_hint(exercise_file: Path, named: str = "") -> str:
    """The hint that an event names, or else the first of `HINTS`. The file is never run."""
    tree = _parse(exercise_file)
    if fitting := [text for text in _texts(tree) if digest(text) == named]:
        return fitting[0]
    for statement in tree.body:
        match statement:
            case ast.Assign(
                [ast.Name("HINTS")],
                ast.List([ast.Constant(str(hint)), *_]) | ast.Tuple([ast.Constant(str(hint)), *_]),
            ):
                return hint
    return ""


def digest(text: str) -> str:
    """Names a text to someone who has the course, and says nothing to anyone else."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(decode_source(path.read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


def _texts(tree: ast.Module) -> list[str]:
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]
