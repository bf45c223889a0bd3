"""Recognise [N] against [N, 1], and put it into words."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from types import FrameType

import torch

from tdtutor.checks.watch.sites import (
    Site,
    adds_axis,
    definition_of,
    expression_at,
    name_of,
    operands_of,
    parent_of,
    quote,
    site_of,
)
from tdtutor.layout.describing import lineup_of
from tdtutor.records import Finding

Pair = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True, slots=True)
class Growth:
    """One broadcast of a column against a flat tensor, with no tensor kept."""

    site: Site
    column: tuple[int, ...]
    flat: tuple[int, ...]
    column_name: str | None
    flat_name: str | None
    dtype: torch.dtype


def grows(column: Sequence[int], flat: Sequence[int]) -> bool:
    """True if `column` is `flat` plus trailing ones, and the two broadcast to more elements."""
    rank = len(flat)
    return (
        len(column) > rank
        and tuple(column[:rank]) == tuple(flat)
        and all(size == 1 for size in column[rank:])
        and any(size > 1 for size in flat)
        and 0 not in flat
    )


def growing_pair(tensors: list[torch.Tensor]) -> Pair | None:
    for column, flat in permutations(tensors, 2):
        if column.ndim > flat.ndim and grows(column.shape, flat.shape):
            return column, flat
    return None


def growth_at(
    frame: FrameType, tensors: list[torch.Tensor], pair: Pair, is_loss: bool = False
) -> Growth:
    column, flat = pair
    names = [name_of(column, frame), name_of(flat, frame)]
    node = expression_at(frame)
    sides = node.args if is_loss and isinstance(node, ast.Call) else []
    if isinstance(node, ast.BinOp | ast.Compare):
        sides = operands_of(node)
    if len(sides) == len(tensors) == 2:
        # Python may swap the operands, so a side known by identity outranks their order.
        left, right = map(quote, sides)
        if names[0] or names[1]:
            column_is_left = names[0] == left if names[0] else names[1] == right
        else:
            column_is_left = tensors[0] is column
        if left != right:
            names = [left, right] if column_is_left else [right, left]
    return Growth(site_of(frame), (*column.shape,), (*flat.shape,), names[0], names[1], flat.dtype)


def is_written_as_pairwise(frame: FrameType, column: torch.Tensor) -> bool:
    """True if the source shows intent that no call inside the block has shown."""
    node = expression_at(frame)
    name = name_of(column, frame)
    for operand in operands_of(node):
        if isinstance(operand, ast.Name) and operand.id == name:
            return adds_axis(definition_of(operand)) or _is_sum_of_norms(node)
    return _is_sum_of_norms(node)


def _is_sum_of_norms(node: ast.AST | None) -> bool:
    # Squared distances: the two norms, then a matrix product, which is [N, N] anyway.
    outer = parent_of(node)
    return (
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Add)
        and isinstance(outer, ast.BinOp)
        and isinstance(outer.op, ast.Sub)
        and outer.left is node
        and any(map(_is_matrix_product, ast.walk(outer.right)))
    )


def _is_matrix_product(node: ast.AST) -> bool:
    return isinstance(node, ast.MatMult) or getattr(node, "attr", "") in ("mm", "matmul")


def finding_of(growth: Growth, sequel: str = "") -> Finding:
    column, flat = list(growth.column), list(growth.flat)
    result = list(torch.broadcast_shapes(growth.column, growth.flat))
    names = (growth.column_name, growth.flat_name)
    column_text, flat_text = (
        f"`{name}` of shape {shape}" if name else f"a tensor of shape {shape}"
        for name, shape in zip(names, (column, flat), strict=True)
    )
    squeeze = ".squeeze(-1)" * (len(column) - len(flat))
    blank = torch.zeros((), dtype=growth.dtype, device="cpu")
    return Finding(
        cause=f"{column_text[0].upper()}{column_text[1:]} meets {flat_text}, and they broadcast "
        f"to {result}. Each row is paired with every row, not only with its own.{sequel}",
        fix=f"Give both the same shape first: call `{squeeze}` on the {column} side. "
        "If you do want every pair, write both axes out: `a[:, None]` and `b[None, :]`.",
        key=next((name for name in names if name and name.isidentifier()), None),
        expected=str(flat),
        actual=str(result),
        picture=lineup_of(
            [blank.expand(flat), blank.expand(column)],
            labels=[growth.flat_name or "the flat side", growth.column_name or "the column"],
        ),
    )
