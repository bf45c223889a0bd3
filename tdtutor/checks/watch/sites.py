"""Find the user's line behind a torch call, read its source, and report once a line."""

import ast
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from types import FrameType, TracebackType

import executing
import torch

from tdtutor.recording.frames import is_user_code, source_line
from tdtutor.records import Finding, SourceLine

LESSON = "silent_broadcast"

_HERE = os.path.dirname(__file__)
_TORCH = os.path.dirname(torch.__file__)
_PLUMBING = frozenset(
    os.path.join(_TORCH, name) for name in ("overrides.py", "_tensor.py", "functional.py")
)
_LOSS_FILES = frozenset(
    os.path.join(_TORCH, "nn", *parts)
    for parts in (("functional.py",), ("modules", "loss.py"), ("modules", "module.py"))
)
_LONGEST_QUOTE = 48


@dataclass(frozen=True, slots=True)
class Site:
    """A line of the user's code. The full file name tells cells and namesakes apart."""

    filename: str
    line: SourceLine


class Log:
    """The first finding of each line."""

    def __init__(self) -> None:
        self.findings: dict[tuple[str, int], Finding] = {}

    def covers(self, frame: FrameType) -> bool:
        return (frame.f_code.co_filename, frame.f_lineno) in self.findings

    def add(self, site: Site, finding: Finding) -> None:
        place = (site.filename, site.line.number)
        self.findings.setdefault(place, replace(finding, line=site.line, lesson=LESSON))


def site_of(frame: FrameType) -> Site:
    step = TracebackType(None, frame, frame.f_lasti, frame.f_lineno)
    return Site(frame.f_code.co_filename, source_line(step))


def calling_frame(through: frozenset[str] = frozenset()) -> FrameType:
    """The frame that made the torch call now being checked, whoever wrote it."""
    frame = sys._getframe(1)
    while frame.f_back and (
        _is_plumbing(frame.f_code.co_filename)
        or frame.f_code.co_name == "__torch_function__"
        or frame.f_code.co_filename in through
    ):
        frame = frame.f_back
    return frame


def user_frame() -> FrameType | None:
    """The calling frame, if it is the user's."""
    frame = calling_frame()
    return frame if is_user_code(frame.f_code.co_filename) else None


def user_frame_of_loss() -> FrameType | None:
    """The user's frame, if nothing but torch's own loss functions and modules lies between."""
    frame = calling_frame(through=_LOSS_FILES)
    return frame if is_user_code(frame.f_code.co_filename) else None


def distribution_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """From this frame outwards, those that belong to a library's distributions."""
    while frame and _is_distribution(frame.f_code.co_filename):
        yield frame
        frame = frame.f_back


@lru_cache(maxsize=4096)
def _is_plumbing(filename: str) -> bool:
    return filename in _PLUMBING or os.path.dirname(filename) == _HERE


@lru_cache(maxsize=4096)
def _is_distribution(filename: str) -> bool:
    return "distributions" in filename.split(os.sep) and not is_user_code(filename)


def expression_at(frame: FrameType) -> ast.AST | None:
    """The expression that the frame is evaluating, where its source can be found."""
    return executing.Source.executing(frame).node


def parent_of(node: ast.AST | None) -> ast.AST | None:
    return getattr(node, "parent", None)  # set by `executing`


def operands_of(node: ast.AST | None) -> list[ast.expr]:
    """The operands of an expression, a method's receiver first."""
    match node:
        case ast.BinOp(left=left, right=right) | ast.Compare(left=left, comparators=[right]):
            return [left, right]
        case ast.Call(func=ast.Attribute(value=receiver), args=args, keywords=keywords):
            given = [*args, *(keyword.value for keyword in keywords)]
            is_torch = isinstance(receiver, ast.Name) and receiver.id == "torch"
            return given if is_torch else [receiver, *given]
        case ast.Call(args=args, keywords=keywords):
            return [*args, *(keyword.value for keyword in keywords)]
    return []


def name_of(tensor: torch.Tensor, frame: FrameType) -> str | None:
    """What the running expression calls this tensor: a variable, or a key in one."""
    for operand in operands_of(expression_at(frame)):
        if isinstance(operand, ast.Name):
            scope = frame.f_locals if operand.id in frame.f_locals else frame.f_globals
            if scope.get(operand.id) is tensor:
                return operand.id
    return None


def quote(node: ast.AST) -> str | None:
    text = ast.unparse(node)
    return text if len(text) <= _LONGEST_QUOTE else None


def definition_of(node: ast.expr) -> ast.expr:
    """For a variable, what the nearest earlier line of its scope assigns; else the node itself."""
    if not isinstance(node, ast.Name):
        return node
    scope: ast.AST = node
    while (outer := parent_of(scope)) and not isinstance(scope, ast.FunctionDef):
        scope = outer
    earlier = [
        statement
        for statement in ast.walk(scope)
        if isinstance(statement, ast.Assign)
        and (statement.end_lineno or 0) < node.lineno
        and any(getattr(target, "id", None) == node.id for target in statement.targets)
    ]
    return max(earlier, key=lambda statement: statement.lineno).value if earlier else node


def adds_axis(node: ast.AST) -> bool:
    """True if the expression's last step is `unsqueeze` or indexing with None."""
    match node:
        case ast.Call(func=ast.Attribute(attr="unsqueeze")):
            return True
        case ast.Subscript(slice=index):
            parts = index.elts if isinstance(index, ast.Tuple) else [index]
            return any(
                ast.unparse(part).rpartition(".")[2] in ("None", "newaxis") for part in parts
            )
    return False
