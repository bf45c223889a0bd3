"""Read the source of the user's call, and report once a line."""

import ast
import linecache
import re
from dataclasses import dataclass, field, replace
from types import FrameType

import torch

from tdtutor.records import Finding
from tdtutor.trace import TorchCall
from tdtutor.trace.graph import CallSite, TensorNode
from tdtutor.trace.source import statement_at

_IGNORE = re.compile(r"#.*\btdtutor:\s*ignore\b")
_LONGEST_QUOTE = 48


@dataclass(slots=True)
class Log:
    """The first finding of each line, and what was let through."""

    findings: dict[tuple[str, int], Finding] = field(default_factory=dict)
    silenced: set[tuple[str, int]] = field(default_factory=set)
    doubts: dict[tuple[str, int], str] = field(default_factory=dict)

    def covers(self, site: CallSite) -> bool:
        return site.place in self.findings or site.place in self.silenced

    def add(self, site: CallSite, finding: Finding, *others: CallSite) -> None:
        """`others` are the further lines at which the user may silence it."""
        if any(map(is_silenced, (site, *others))):
            self.silenced.add(site.place)
        elif site.place not in self.findings:
            line = finding.line or site.line()
            self.findings[site.place] = replace(finding, line=line, origin=finding.origin or line)


def is_silenced(site: CallSite) -> bool:
    statement = statement_at(*site.place)
    numbers = [site.number]
    if statement and not hasattr(statement, "body"):
        numbers = list(range(statement.lineno, (statement.end_lineno or 0) + 1))
    return any(_IGNORE.search(linecache.getline(site.filename, number)) for number in numbers)


@dataclass(frozen=True, slots=True)
class Event:
    """A new node, while its tensors and the user's frame are still live."""

    node: TensorNode
    call: TorchCall
    result: torch.Tensor
    frame: FrameType

    @property
    def tensors(self) -> list[torch.Tensor]:
        given = (*self.call.args, *self.call.kwargs.values())
        return [value for value in given if isinstance(value, torch.Tensor)]

    @property
    def syntax(self) -> ast.AST | None:
        return self.node.site.syntax

    def source_of(self, tensor: torch.Tensor) -> ast.expr | None:
        """The operand that gave this tensor. Reading the frame's variables would keep them."""
        args, written = self.call.args, []
        match self.syntax:
            case ast.BinOp(left=left, right=right):
                written = [left, right]
            case ast.Compare(left=left, comparators=[right]) if len(set(map(type, args))) == 1:
                written = [left, right]  # Python asks a subclass first, whichever side it is on.
            case ast.Call(func=func, args=given) if not any(map(_is_starred, given)):
                written = list(given)
                if isinstance(func, ast.Attribute) and len(args) == len(given) + 1:
                    written.insert(0, func.value)
        pairs = zip(args, written, strict=False) if len(args) <= len(written) else ()
        return next((syntax for value, syntax in pairs if value is tensor), None)

    def name_of(self, tensor: torch.Tensor) -> str | None:
        syntax = self.source_of(tensor)
        text = ast.unparse(syntax) if syntax else ""
        return text if 0 < len(text) <= _LONGEST_QUOTE else None


def _is_starred(syntax: ast.AST) -> bool:
    return isinstance(syntax, ast.Starred)


def as_key(name: str | None) -> str | None:
    return name if name and name.isidentifier() else None
