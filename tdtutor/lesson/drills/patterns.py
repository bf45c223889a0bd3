"""Match a piece of Python against a pattern that is itself written in Python.

A name in capitals is a hole. One letter matches any expression. A word in `ROLES` matches an
expression whose subject is named like that: `MASK` matches `pad_mask[:, 1:]` and `td["mask"]`.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache

Holes = dict[str, ast.expr]

ROLES = {
    "BATCH": r"(mini_?)?batch|samples|rows|tokens|inputs|labels|targets|logits|actions|obs|x|y",
    "BATCH_SIZE": r"(mini_?)?batch_?size",
    "BUFFER": r"\w*(buffer|replay|memory)|rb",
    "DONE": r"(\w+_)?(dones?|ended)",
    "ENV": r"\w*envs?",
    "EPSILON": r"eps(ilon)?|0\.000\d+|\de-\d+",
    "GROUP": r"group(_size)?|num_generations|\w+_per_prompt",
    "GROUPS": r"groups|grouped\w*",
    "HUGE": r"10{4,}(\.0)?",
    "INFO": r"(final_)?infos?",
    "LOGITS": r"(\w+_)?logits",
    "MASK": r"\w*(mask|valid)",
    "RANK": r"(\w+_)?rank",
    "ROLLOUT": r"rollouts?|traj\w*|data|batch|td",
    "STATE": r"hidden\w*|state|h|hx|carry",
    "TERMINATED": r"terminated|terminals?|terminations?",
    "TIMES": r"times|timestamps|positions|position_ids|timesteps",
    "TOKENS": r"tokens|input_ids|items|labels|targets",
    "TRUNCATED": r"truncated|truncations?",
    "WORLD": r"world(_size)?|num_(replicas|processes)",
}
_COMMUTATIVE = (ast.Add, ast.Mult, ast.BitOr, ast.BitAnd)
_AXIS_KEYWORDS = ("dim", "axis")


@cache
def parse(pattern: str) -> ast.AST:
    """An expression, an assignment, or a `keyword=value` argument."""
    if keyword := re.fullmatch(r"(\w+)=(.+)", pattern):
        return ast.keyword(keyword[1], ast.parse(keyword[2], mode="eval").body)
    statement = ast.parse(pattern).body[0]
    return statement.value if isinstance(statement, ast.Expr) else statement


def is_hole(name: str) -> bool:
    return name in ROLES or (len(name) == 1 and name.isupper())


def plays(role: str, name: str) -> bool:
    return role not in ROLES or bool(re.fullmatch(ROLES[role], name, re.IGNORECASE))


def match(pattern: str, node: ast.AST) -> Holes | None:
    """What each hole stands for, if the node fits the pattern."""
    tree = parse(pattern)
    return next(_matches(tree, node, {}), None) if type(tree) is type(node) else None


def _matches(pattern: object, node: object, holes: Holes) -> Iterator[Holes]:
    if isinstance(pattern, ast.Name) and is_hole(pattern.id):
        if isinstance(node, ast.expr) and plays(pattern.id, _subject(node)):
            earlier = holes.get(pattern.id, node)
            if ast.unparse(earlier) == ast.unparse(node):
                yield holes | {pattern.id: earlier}
    elif type(pattern) is not type(node):
        return
    elif isinstance(pattern, list) and isinstance(node, list):
        if pattern and node:
            for found in _matches(pattern[0], node[0], holes):
                yield from _matches(pattern[1:], node[1:], found)
        elif not pattern and not node:
            yield holes
    elif isinstance(pattern, ast.AST) and isinstance(node, ast.AST):
        yield from _matches(_parts(pattern), _parts(node), holes)
        if isinstance(node, ast.BinOp) and isinstance(node.op, _COMMUTATIVE):
            yield from _matches(_parts(pattern), [node.right, node.op, node.left], holes)
    elif pattern == node:
        yield holes


def _parts(node: ast.AST) -> list[object]:
    if isinstance(node, ast.Call):  # sum(1), sum(dim=1) and sum(axis=1) are one call
        keywords = [each.value if each.arg in _AXIS_KEYWORDS else each for each in node.keywords]
        return [node.func, *node.args, *keywords]
    return [value for _, value in ast.iter_fields(node)]


def _subject(node: ast.expr) -> str:
    """The name or key that an expression reads, through its indexes and method calls."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Constant(value=value):
            return str(value)
        case ast.Subscript(slice=ast.Constant(value=str(key))):
            return key
        case ast.Subscript(slice=ast.Tuple(elts=[*_, ast.Constant(value=str(key))])):
            return key
        case ast.Subscript(value=inner) | ast.Call(func=ast.Attribute(value=inner)):
            return _subject(inner)
        case ast.UnaryOp(ast.Invert(), inner) | ast.BinOp(ast.Constant(1), ast.Sub(), inner):
            return _subject(inner)
    return ""
