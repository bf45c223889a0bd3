"""What progress keeps of a failed check: only text that stands in the exercise's own file.

A check makes its labels and hints as it runs, so they can quote what the learner's code returned.
"""

import ast
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from tdtutor.course.files import decode_source
from tdtutor.render.markup import clip

LONGEST_CASE = 200
_WORD = re.compile(r"\d+\.\d+|\w+|\S")


def failure_fields(exercise_file: Path, label: str, hints: Sequence[str]) -> dict[str, str]:
    """The `case` and `hint` of a failed `check` event. The hint is named, and not given away."""
    tree = _parse(exercise_file)
    texts = _texts(tree)
    known = set(_WORD.findall(" ".join([ast.unparse(tree), *texts])))
    case = _WORD.sub(lambda word: word[0] if word[0] in known else "…", " ".join(label.split()))
    fields = {"case": clip(re.sub(r"…(\W*…)+", "…", case), LONGEST_CASE)}
    return fields | ({"hint": digest(hints[0])} if hints and hints[0] in texts else {})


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
