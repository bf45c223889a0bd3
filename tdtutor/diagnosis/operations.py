"""The operations that were under way when an error came, with their live operands."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.evaluating import OPERATORS, binary_parts
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import UNKNOWN, is_a, is_array, is_tensordict

_PLUMBING: tuple[str, ...] = ("_call_impl", "_wrapped_call_impl", "__torch_function__", "inner")
_PLUMBING += ("wrapper", "wrapped")
_TRUTH_TESTS = ("TO_BOOL", "POP_JUMP", "JUMP_IF", "UNARY_NOT")


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    value: Any
    node: ast.AST | None = None  # set only where the user wrote it
    role: str = ""  # what the library calls it


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    """A method's receiver is its first operand; operators take their names from `operator`."""

    name: str
    operands: list[Operand]
    frame: Frame
    keywords: dict[str, Operand] = field(default_factory=dict)
    function: Any = None  # what to call with the operands, where that is known

    @property
    def everything(self) -> list[Operand]:
        return [*self.operands, *self.keywords.values()]

    def operand(self, position: int, *names: str) -> Operand:
        for name in names:
            if name in self.keywords:
                return self.keywords[name]
        return self.operands[position] if position < len(self.operands) else Operand(UNKNOWN)


def operations_of(scene: Scene) -> Iterator[Operation]:
    """From the operation that raised, outwards to the user's line."""
    for frame in reversed(scene.tail):
        if frame.name in _PLUMBING and not frame.is_user:
            continue
        if running := running_operation(frame):
            yield running
        if frame.opname == "COMPARE_OP" and frame.node and _is_a_test(frame):
            yield _operation(frame, "truth", [frame.node])  # from Python 3.13, the same step
        if not frame.is_user:
            yield entered_operation(frame)


def _is_a_test(frame: Frame) -> bool:
    return getattr(frame.ancestry[-2], "test", None) is frame.node


def entered_operation(frame: Frame) -> Operation:
    """A library's function, seen from inside. A layer's `forward` goes by the layer's name."""
    is_layer = frame.name == "forward" and is_a(frame.owner, "Module")
    name = values.type_name(frame.owner) if is_layer else frame.name
    operands = [Operand(held, role=role) for role, held in frame.arguments.items()]
    by_position = len(operands) - frame.code.co_kwonlyargcount
    keywords = {operand.role: operand for operand in operands[by_position:]}
    function = frame.scope.get(name) if frame.module == "torch.nn.functional" else None
    return Operation(name, operands[:by_position], frame, keywords, function)


def running_operation(frame: Frame) -> Operation | None:
    node, opname = frame.node, frame.opname
    if call := frame.call:
        return _call(frame, call)
    if node is None:
        return None
    parent = frame.ancestry[-2]
    if opname.startswith(_TRUTH_TESTS):
        return _operation(frame, "truth", [getattr(node, "test", node)])
    if opname in ("GET_ITER", "FOR_ITER"):
        return _operation(frame, "iter", [getattr(node, "iter", node)])
    if isinstance(node, ast.Subscript):
        if isinstance(node.ctx, ast.Store) and isinstance(parent, ast.Assign):
            return _operation(frame, "setitem", [node.value, node.slice, parent.value])
        return _operation(frame, "getitem", [node.value, node.slice])
    if isinstance(node, ast.Tuple | ast.List) and isinstance(parent, ast.Assign):
        return _operation(frame, "unpack", [parent.value])
    if isinstance(node, ast.BinOp | ast.Compare | ast.AugAssign):
        sign, left, right = binary_parts(node)
        if sign in OPERATORS:
            prefix = "i" if isinstance(node, ast.AugAssign) else ""
            return _operation(frame, prefix + OPERATORS[sign].__name__.rstrip("_"), [left, right])
    if isinstance(node, ast.UnaryOp) and type(node.op) in OPERATORS:
        return _operation(frame, OPERATORS[type(node.op)].__name__, [node.operand])
    return None


def _operation(frame: Frame, name: str, nodes: list[ast.AST]) -> Operation:
    function = vars(sys.modules["operator"]).get(f"__{name}__")
    return Operation(name, [_operand(frame, node) for node in nodes], frame, function=function)


def _operand(frame: Frame, node: ast.AST) -> Operand:
    role = node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
    return Operand(frame.value(node), node if frame.is_user else None, role)


def _call(frame: Frame, call: ast.Call) -> Operation:
    name, function = syntax.called_name(call), frame.value(call.func)
    operands = []
    if isinstance(call.func, ast.Attribute):
        receiver = _operand(frame, call.func.value)
        if is_array(receiver.value) or is_tensordict(receiver.value):
            operands.append(receiver)
        if values.is_tensor(receiver.value):
            function = vars(sys.modules["torch"]._C.TensorBase).get(name)
    if values.is_routine(function) and values.package_of(function) in ("torch", "tensordict"):
        name = function.__name__  # whatever it was imported as
    for node in call.args:
        if isinstance(node, ast.Starred):
            operands += map(Operand, values.items_of(frame.value(node.value)) or [UNKNOWN])
        else:
            operands.append(_operand(frame, node))
    keywords = {role: Operand(held, role=role) for role, held in frame.keywords().items()}
    keywords |= {each.arg: _operand(frame, each.value) for each in call.keywords if each.arg}
    return Operation(name, operands, frame, keywords, function)
