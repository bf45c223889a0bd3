"""The operations that were under way when an error came, with their operands.

An operand comes from `watch`'s record of the failed call, from a library's frame, or from a
variable on the user's line. A temporary that none of these holds is gone.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import (
    UNKNOWN,
    Shape,
    as_dict,
    attribute,
    is_a,
    is_routine,
    items_of,
    package_of,
    type_name,
)
from tdtutor.adapters.syntax import called_name, receiver_of
from tdtutor.adapters.tensordict import is_tensordict
from tdtutor.adapters.torch import PLUMBING
from tdtutor.diagnosis.scene import Scene
from tdtutor.layout.values import is_array, shape_of
from tdtutor.trace import failed_call

_TRUTH_TESTS = ("TO_BOOL", "POP_JUMP", "JUMP_IF", "UNARY_NOT")
# An operator goes by its sign, which is also how a finding shows it.
_SIGNS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_SIGNS |= {ast.Div: "/", ast.FloorDiv: "//"}
_SIGNS |= {ast.Mod: "%", ast.Pow: "**", ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|"}
_SIGNS |= {ast.BitXor: "^", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<="}
_SIGNS |= {ast.Gt: ">", ast.GtE: ">=", ast.USub: "-", ast.Invert: "~"}
SIGNS = frozenset(_SIGNS.values())
READ, WRITE = "x[index]", "x[index] = value"


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    value: Any
    node: ast.AST | None = None  # set only where the user wrote it
    role: str = ""  # what the library calls it
    like: Any = None  # where the value is gone, one that surely has the same shape

    @property
    def shape(self) -> Shape | None:
        held = self.like if self.value is UNKNOWN else self.value
        return shape_of(held) if is_array(held) else None

    @property
    def parts(self) -> list["Operand"]:
        """The items of a list or tuple that is written out, or else the operand itself."""
        items, nodes = items_of(self.value), getattr(self.node, "elts", None)
        if items is None or nodes is None or len(items) != len(nodes):
            return [self]
        likes = items_of(self.like) or items
        return [Operand(*part[:2], like=part[2]) for part in zip(items, nodes, likes, strict=True)]


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    """A method's receiver is its first operand. A layer's `forward` goes by the layer's name."""

    name: str
    operands: list[Operand]
    frame: Frame
    keywords: dict[str, Operand] = field(default_factory=dict)
    package: str = ""  # of the function that is called, where that is known

    @property
    def everything(self) -> list[Operand]:
        return [part for each in (*self.operands, *self.keywords.values()) for part in each.parts]

    @property
    def arrays(self) -> list[Operand]:
        return [each for each in self.everything if each.shape is not None]

    @property
    def gone(self) -> list[Operand]:
        return [each for each in self.everything if each.node and _has_gap(each.value)]

    def operand(self, position: int, *names: str) -> Operand:
        for name in names:
            if name in self.keywords:
                return self.keywords[name]
        return self.operands[position] if position < len(self.operands) else Operand(None)


def operations(scene: Scene) -> list[Operation]:
    """From the operation that raised, outwards to the user's line."""
    return scene.once(_all_operations)


def operations_named(*names: str) -> Callable[[Scene], Iterator[Operation]]:
    """A rule's `at`, for operations of these names, with or without underscores."""
    return lambda scene: (each for each in operations(scene) if each.name.strip("_") in names)


def _all_operations(scene: Scene) -> list[Operation]:
    found = []
    for frame in reversed(scene.tail):
        if frame.name in PLUMBING and not frame.is_user:
            continue
        running = _running(scene, frame)
        if frame is scene.recorded_caller and (call := failed_call(scene.error)):
            running = _with_record(running, call, frame)
        found += [running] if running else []
        is_test = frame.node and getattr(frame.ancestry[-2], "test", None) is frame.node
        if is_test and frame.opname == "COMPARE_OP":
            found.append(_written(scene, frame, "truth", [frame.node]))  # one step, from 3.13
        if not frame.is_user:
            found.append(_entered(frame))
    return found


def _entered(frame: Frame) -> Operation:
    """A library's function, seen from inside."""
    is_layer = frame.name == "forward" and is_a(frame.owner, "Module")
    operands = [Operand(held, role=role) for role, held in frame.arguments.items()]
    keywords = {
        each.role: each for each in operands[len(operands) - frame.code.co_kwonlyargcount :]
    }
    del operands[len(operands) - len(keywords) :]
    if frame.code.co_flags & inspect.CO_VARARGS:
        rest = frame.code.co_varnames[frame.code.co_argcount + frame.code.co_kwonlyargcount]
        operands += map(Operand, items_of(frame.local(rest), 100) or ())
    name = type_name(frame.owner) if is_layer else frame.name
    return Operation(name, operands, frame, keywords, frame.package)


def _running(scene: Scene, frame: Frame) -> Operation | None:
    node, parent = frame.node, (None, None, *frame.ancestry)[-2]
    if node is None:
        return None
    if frame.call:
        return _called(scene, frame, frame.call)
    name, parts = "", []
    if frame.opname.startswith(_TRUTH_TESTS):
        name, parts = "truth", [getattr(node, "test", node)]
    elif frame.opname in ("GET_ITER", "FOR_ITER"):
        name, parts = "iter", [getattr(node, "iter", node)]
    match node if not name else None, parent:
        case ast.Subscript(value=owner, slice=index, ctx=ast.Store()), ast.Assign(value=value):
            name, parts = WRITE, [owner, index, value]
        case ast.Subscript(value=owner, slice=index), _:
            name, parts = READ, [owner, index]
        case ast.Tuple(ctx=ast.Store()) | ast.List(ctx=ast.Store()), ast.Assign(value=value):
            name, parts = "unpack", [value]
        case ast.AugAssign(target=left, op=sign, value=right), _ if type(sign) in _SIGNS:
            name, parts = f"{_SIGNS[type(sign)]}=", [left, right]
        case (
            (
                ast.BinOp(left=left, op=sign, right=right)
                | ast.Compare(left=left, ops=[sign], comparators=[right])
            ),
            _,
        ):
            name, parts = _SIGNS.get(type(sign), ""), [left, right]
        case ast.UnaryOp(op=sign, operand=operand), _:
            name, parts = _SIGNS.get(type(sign), ""), [operand]
        case ast.Attribute(value=owner, attr=attr, ctx=ast.Load()), _:
            name, parts = f".{attr}", [owner]
    return _written(scene, frame, name, parts) if name else None


def _written(scene: Scene, frame: Frame, name: str, nodes: list[Any]) -> Operation:
    return Operation(name, [_operand(scene, frame, node) for node in nodes], frame)


def _operand(scene: Scene, frame: Frame, node: ast.AST) -> Operand:
    value, role = scene.read(frame, node), getattr(node, "attr", getattr(node, "id", ""))
    like = scene.reader.read(node, frame.scope, shapes=True) if _has_gap(value) else None
    return Operand(value, node if frame.is_user else None, role, like)


def _has_gap(value: Any) -> bool:
    return any(each is UNKNOWN for each in items_of(value, 100) or [value])


def _called(scene: Scene, frame: Frame, call: ast.Call) -> Operation:
    name, function = called_name(call), scene.read(frame, call.func)
    operands, package = [], package_of(function)
    if node := receiver_of(call):
        receiver = _operand(scene, frame, node)
        is_tensor_method = hasattr(getattr(sys.modules.get("torch"), "Tensor", None), name)
        is_gone = receiver.value is UNKNOWN and is_tensor_method
        if is_gone or is_array(receiver.value) or is_tensordict(receiver.value):
            operands.append(receiver)
        elif is_a(receiver.value, "module"):
            package = str(attribute(receiver.value, "__name__")).partition(".")[0]
    if is_routine(function) and package in ("torch", "tensordict"):
        name = function.__name__  # whatever it was imported as
    for node in call.args:
        if isinstance(node, ast.Starred):
            operands += map(Operand, items_of(scene.read(frame, node.value), 100) or [UNKNOWN])
        else:
            operands.append(_operand(scene, frame, node))
    keywords = {role: Operand(held, role=role) for role, held in keywords_of(scene, frame).items()}
    keywords |= {each.arg: _operand(scene, frame, each.value) for each in call.keywords if each.arg}
    return Operation(name, operands, frame, keywords, package)


def keywords_of(scene: Scene, frame: Frame) -> dict[str, Any]:
    """The keyword arguments of the running call, with any `**mapping` spread out."""
    given: dict[str, Any] = {}
    for keyword in frame.call.keywords if frame.call else ():
        node = keyword.value
        if keyword.arg:
            given[keyword.arg] = scene.read(frame, node)
        else:
            node = (
                node.args[0] if isinstance(node, ast.Call) and node.args else node
            )  # `dict(options)`
            given |= {k: v for k, v in as_dict(scene.read(frame, node)).items() if type(k) is str}
    return given


def _with_record(written: Operation | None, call: Any, frame: Frame) -> Operation:
    """The recorded call, under the name and with the expressions that the source gives it."""
    name = str(getattr(call.function, "__name__", ""))
    name = {"__getitem__": READ, "__setitem__": WRITE, "__bool__": "truth"}.get(name, name)
    keywords = {role: Operand(held, role=role) for role, held in call.kwargs.items()}
    recorded = Operation(name, list(map(Operand, call.args)), frame, keywords, "torch")
    if written is None:
        return recorded
    is_operator = written.name.rstrip("=") in SIGNS or written.name in SIGNS
    if not is_operator and name != "__get__" and written.name.strip("_") != name.strip("_"):
        return replace(recorded, operands=[_named(held, written) for held in call.args])
    given, operands = list(call.args), written.operands
    if len(given) != len(operands):
        return written
    # Python hands `2 * x` to the operand on the right.
    if (
        is_operator
        and len(given) == 2
        and (name.startswith("__r") or _differs(operands[0], given[0]))
    ):
        given.reverse()
    filled = [
        replace(each, value=held, like=None) for each, held in zip(operands, given, strict=True)
    ]
    keywords |= {
        k: replace(v, value=call.kwargs[k]) for k, v in written.keywords.items() if k in call.kwargs
    }
    return replace(written, operands=filled, keywords=keywords, package="torch")


def _differs(operand: Operand, recorded: Any) -> bool:
    return operand.value is not UNKNOWN and type(operand.value) is not type(recorded)


def _named(value: Any, written: Operation) -> Operand:
    return next((each for each in written.everything if each.value is value), Operand(value))
