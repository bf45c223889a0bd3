"""Recognise [N] against [N, 1], and put it into words."""

import ast
from dataclasses import dataclass
from itertools import permutations

import torch

from tdtutor.adapters.syntax import parent_of
from tdtutor.checks.watch.sites import Event, as_key
from tdtutor.layout.describing import lineup_of
from tdtutor.records import Finding
from tdtutor.trace.axes import Axis, axis_path, grows
from tdtutor.trace.graph import UNSEEN, CallSite, TensorNode
from tdtutor.trace.nonfinite import is_readable
from tdtutor.trace.source import assignments_to

Pair = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True, slots=True)
class Growth:
    """One broadcast of a column against a flat tensor, with no tensor kept."""

    site: CallSite
    column: tuple[int, ...]
    flat: tuple[int, ...]
    column_name: str | None
    flat_name: str | None
    dtypes: tuple[torch.dtype, ...]
    sides: tuple[TensorNode, ...]  # what made the column, and the flat side


def growing_pair(tensors: list[torch.Tensor]) -> Pair | None:
    for column, flat in permutations(tensors, 2):
        if column.ndim > flat.ndim and grows(column.shape, flat.shape):
            return column, flat
    return None


def growth_at(event: Event, pair: Pair) -> Growth:
    shapes = [tuple(tensor.shape) for tensor in pair]
    sides = tuple(node for shape in shapes for node in event.node.parents if node.shape == shape)
    names = [event.name_of(tensor) for tensor in pair]
    if names[0] == names[1] or event.node.library:
        names = [None, None]
    dtypes = tuple(tensor.dtype for tensor in pair)
    return Growth(event.node.site, shapes[0], shapes[1], names[0], names[1], dtypes, sides)


def is_grid(flat: torch.Tensor) -> bool:
    """True for evenly spaced values, such as positions or atoms, which are no batch's rows."""
    if flat.ndim != 1 or len(flat) < 3 or flat.requires_grad or not is_readable(flat):
        return False
    gaps = flat.cpu().double().diff()
    return bool(gaps[0] != 0) and torch.allclose(gaps, gaps[0], rtol=1e-3, atol=0)


def is_written_as_pairwise(event: Event, column: torch.Tensor) -> bool:
    """True if the source shows intent that no call inside the block has shown."""
    operand = event.source_of(column)
    if operand and any(s.name == UNSEEN and s.shape == column.shape for s in event.node.parents):
        made = assignments_to(operand, event.node.site.filename)
        if any(_adds_axis(getattr(statement, "value", None)) for statement in made):
            return True
    return _is_sum_of_norms(event.syntax)


def _adds_axis(syntax: ast.AST | None) -> bool:
    match syntax:
        case ast.Call(func=ast.Attribute(attr="unsqueeze")):
            return True
        case ast.Subscript(slice=index):
            return ast.unparse(index).rstrip(")").endswith(("None", "newaxis"))
    return False


def _is_sum_of_norms(syntax: ast.AST | None) -> bool:
    # Squared distances: the two norms, then a matrix product, which is [N, N] anyway.
    outer = parent_of(syntax)
    return (
        isinstance(syntax, ast.BinOp)
        and isinstance(syntax.op, ast.Add)
        and isinstance(outer, ast.BinOp)
        and isinstance(outer.op, ast.Sub)
        and outer.left is syntax
        and any(map(_is_matrix_product, ast.walk(outer.right)))
    )


def _is_matrix_product(syntax: ast.AST) -> bool:
    return isinstance(syntax, ast.MatMult) or getattr(syntax, "attr", "") in ("mm", "matmul")


def _last_dim_maker(node: TensorNode) -> TensorNode:
    """The call that left a tensor with the last dim that it has."""
    for axis in axis_path(Axis(node, len(node.shape) - 1)):
        if axis.node.is_parameter or axis.dim != len(axis.node.shape) - 1:
            break
        node = axis.node
    return node


def finding_of(growth: Growth, sequel: str = "") -> Finding:
    column, flat = list(growth.column), list(growth.flat)
    result = list(torch.broadcast_shapes(growth.column, growth.flat))
    names = (growth.column_name, growth.flat_name)
    column_text, flat_text = (
        f"`{name}` of shape {shape}" if name else f"a tensor of shape {shape}"
        for name, shape in zip(names, (column, flat), strict=True)
    )
    squeeze = ".squeeze(-1)" * (len(column) - len(flat))
    blanks = [torch.zeros((), dtype=dtype, device="cpu") for dtype in growth.dtypes]
    births = [birth for birth in map(_last_dim_maker, growth.sides) if birth.name != UNSEEN]
    return Finding(
        cause=f"{column_text[0].upper()}{column_text[1:]} and {flat_text} broadcast "
        f"to {result}. Each row is paired with every row, not only with its own.{sequel}",
        fix=f"Give both the same shape first: call `{squeeze}` on the {column} side. "
        "If you do want every pair, write both dims out: `a[:, None]` and `b[None, :]`.",
        key=as_key(names[0]) or as_key(names[1]),
        expected=str(flat),
        actual=str(result),
        picture=lineup_of(
            [blanks[1].expand(flat), blanks[0].expand(column)],
            labels=[growth.flat_name or "the flat side", growth.column_name or "the column"],
        ),
        rule="broadcast/column-against-flat",
        trail=tuple(
            birth.site.line(birth.layout)
            for birth in births
            if birth.site.place != growth.site.place
        )[:2],
    )
