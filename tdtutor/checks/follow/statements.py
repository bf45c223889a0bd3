"""Read a function's source for what each statement assigns, and a failed one for its operands."""

import ast
import functools
import inspect
from collections.abc import Iterator
from numbers import Real
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from tdtutor.adapters.objects import state_of
from tdtutor.adapters.syntax import ancestry_of, called_name, parent_of, receiver_of, source_of_file
from tdtutor.checks.follow.snapshots import Path
from tdtutor.trace.calls import TorchCall
from tdtutor.trace.frames import is_user_code

LOOPS = (ast.For, ast.While)
_WRITERS = ("append", "extend", "insert", "set", "update")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Module)


class Named(NamedTuple):
    name: str
    value: Any
    under: Path = ()  # the key that was written


def codes_of(value: Any) -> list[CodeType]:
    """The user's code of a function, a partial, a class or an instance, with what it nests."""
    while isinstance(value, functools.partial):
        value = value.func
    members = [value]
    if not inspect.isroutine(value):
        kinds = (value if isinstance(value, type) else type(value)).__mro__
        members = [member for kind in kinds for member in vars(kind).values()]
    functions = (inspect.unwrap(each) for each in members if inspect.isroutine(each))
    codes = [code for each in functions if (code := getattr(each, "__code__", None))]
    codes = [code for code in codes if is_user_code(code.co_filename)]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    return codes


def is_drawable(code: CodeType) -> bool:
    """A generator's or a comprehension's work is part of the statement that runs it."""
    is_resumed = code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)
    is_named = code.co_name.isidentifier() and code.co_name != "__torch_function__"
    return (is_named or code.co_name == "<lambda>") and not is_resumed


def statement_in(code: CodeType, line: int) -> ast.AST | None:
    """A lambda's body stands for its one statement."""
    source = source_of_file(code.co_filename)
    return _statement(source, line, code.co_varnames if code.co_name == "<lambda>" else None)


@functools.lru_cache(maxsize=4096)
def _statement(source: Any, line: int, lambda_names: tuple[str, ...] | None) -> ast.AST | None:
    at_line = source.statements_at_line(line)
    found = max(at_line, key=lambda each: (len(ancestry_of(each)), each.col_offset), default=None)
    header: Any = parent_of(found)
    if getattr(header, "lineno", 0) == line and not isinstance(header, _SCOPES):
        found = header  # The line of `if done: x = 0` does not say whether its body ran.
    if found is None or lambda_names is None:
        return found
    bodies = [
        node.body
        for node in ast.walk(found)
        if isinstance(node, ast.Lambda) and node.lineno <= line <= (node.end_lineno or 0)
        if all(each.arg in lambda_names for each in node.args.args)
    ]
    return bodies[0] if len(bodies) == 1 else found


@functools.lru_cache(maxsize=4096)
def loops_around(statement: ast.AST | None) -> tuple[ast.AST, ...]:
    """Outermost first, within its function. A loop's header is inside the loop."""
    loops: list[ast.AST] = []
    for node in ancestry_of(statement) if isinstance(statement, ast.stmt) else ():
        loops = [] if isinstance(node, _SCOPES) else loops + [node] * isinstance(node, LOOPS)
    return tuple(loops)


def text_of(node: ast.AST | None, filename: str) -> str:
    """On one line, and of a block only its header."""
    if node is None:
        return "(its source is not available)"
    text = ast.get_source_segment(source_of_file(filename).text, node) or ast.unparse(node)
    if isinstance(node, ast.stmt) and hasattr(node, "body"):
        return text.splitlines()[0]
    return ast.unparse(node) if "\n" in text else text


def names_for(function: Any, inputs: tuple[Any, ...]) -> list[str]:
    """The parameters that these inputs go to."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        parameters = {}  # type: ignore[assignment]
    names = [name for name, each in parameters.items() if each.kind < each.VAR_POSITIONAL]
    return [names[at] if at < len(names) else f"input {at + 1}" for at in range(len(inputs))]


def unpacked(statement: ast.AST | None, batch: Named) -> list[Named]:
    """A loader's batch, by the names in `for x, y in loader`."""
    parts = getattr(getattr(statement, "target", None), "elts", ())
    if len(parts) == len(batch.value) and all(isinstance(each, ast.Name) for each in parts):
        return [Named(each.id, value) for each, value in zip(parts, batch.value, strict=True)]
    return [batch]


def arguments_of(frame: FrameType) -> list[Named]:
    code, known = frame.f_code, frame.f_locals
    starred = bool(code.co_flags & inspect.CO_VARARGS) + bool(
        code.co_flags & inspect.CO_VARKEYWORDS
    )
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    return [Named(name, known.get(name)) for name in names if name != "self"]


def written_by(statement: ast.AST | None, frame: FrameType) -> list[Named]:
    """The variables that a statement has just assigned, or changed in place."""
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    if isinstance(statement, ast.Expr) and (receiver := receiver_of(statement.value)):
        call: Any = statement.value
        if call.func.attr == "set" and call.args:
            targets = [ast.Subscript(receiver, call.args[0])]
        elif call.func.attr in _WRITERS or call.func.attr.endswith("_"):
            targets = [receiver]
    return list(_variables(targets[0], frame))


def with_numbers(values: list[Named]) -> list[Named]:
    """Python's numbers as arrays, which are drawn."""
    return [
        each._replace(value=np.array(each.value)) if isinstance(each.value, Real) else each
        for each in values
    ]


def read_by(node: ast.AST | None, frame: FrameType) -> list[Named]:
    names = (each for each in ast.walk(node or ast.Pass()) if isinstance(each, ast.Name))
    read = dict.fromkeys(each.id for each in names if isinstance(each.ctx, ast.Load))
    return [Named(name, frame.f_locals.get(name)) for name in read if name != "self"]


def _variables(target: ast.AST | None, frame: FrameType) -> Iterator[Named]:
    """None of the user's code runs for this: no property, and no `__getitem__`."""
    if isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            yield from _variables(part, frame)
    elif isinstance(target, ast.Starred):
        yield from _variables(target.value, frame)
    elif isinstance(target, ast.Name) and target.id != "_":
        yield Named(target.id, frame.f_locals.get(target.id, frame.f_globals.get(target.id)))
    elif isinstance(target, ast.Attribute):
        for owner in _variables(target.value, frame):
            yield Named(f"{owner.name}.{target.attr}", state_of(owner.value).get(target.attr))
    elif isinstance(target, ast.Subscript):
        for owner in _variables(target.value, frame):
            yield owner._replace(under=owner.under + _constant_keys(target.slice))


def returned_by(statement: ast.AST | None, value: Any) -> list[Named]:
    parts = getattr(getattr(statement, "value", statement), "elts", ())
    if type(value) is tuple and len(parts) == len(value):
        return [Named(ast.unparse(part), each) for part, each in zip(parts, value, strict=True)]
    return [Named("", value, _key_set_by(getattr(statement, "value", None)))]


def _key_set_by(node: ast.AST | None) -> Path:
    """("a", "b") for `td.set(("a", "b"), x)`."""
    arguments = getattr(node, "args", ()) if called_name(node) == "set" else ()
    return _constant_keys(arguments[0]) if arguments else ()


def _constant_keys(index: ast.expr) -> Path:
    parts = (each for each in getattr(index, "elts", [index]) if isinstance(each, ast.Constant))
    return tuple(each.value for each in parts if isinstance(each.value, str))


def operands_of(call: TorchCall, syntax: ast.AST | None, frame: FrameType) -> list[Named]:
    """`syntax` is the user's expression, if it spells out this call."""
    values, parts = list(call.args), []
    if call.name in ("getitem", "setitem", "__getitem__", "__setitem__"):
        values[1:2] = values[1] if type(values[1]) is tuple else [values[1]]
    if isinstance(syntax, ast.BinOp) and not call.function.__name__.startswith("__r"):
        parts = [syntax.left, syntax.right]
    elif isinstance(syntax, ast.Subscript):
        index = syntax.slice.elts if isinstance(syntax.slice, ast.Tuple) else [syntax.slice]
        parts = [syntax.value, *index, *[ast.Name("the value")] * (len(values) > len(index) + 1)]
    elif isinstance(syntax, ast.Call) and not any(type(a) is ast.Starred for a in syntax.args):
        receiver = receiver_of(syntax)
        parts = [*([receiver] if receiver and len(values) > len(syntax.args) else []), *syntax.args]
    known = {id(value): name for name, value in frame.f_locals.items()}
    names = [known.get(id(value), f"given to {call.name}") for value in values]
    if len(parts) == len(values):
        names = list(map(ast.unparse, parts))
    given = (Named(name, value) for name, value in call.kwargs.items() if name != "out")
    return [*map(Named, names, values), *given]
