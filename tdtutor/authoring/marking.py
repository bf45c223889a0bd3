"""Find the batch among the arguments of the faulty definition, for a drafted `compare` to draw."""

import ast
from collections.abc import Callable
from typing import Any

from tdtutor.authoring.scripts import Statement

_FUNCTION = """\
def {name}(version):
    def call(*args, **kwargs):
        {marking}
        return version(*args, **kwargs)

    return call"""

_MODULE = """\
def {name}(version):
    class Marked(version):
        def forward(self, *args, **kwargs):
            {marking}
            return super().forward(*args, **kwargs)

    Marked.__name__ = version.__name__
    return Marked"""

_TAKEN = ("args", "kwargs", "self", "super", "tdtutor", "version")  # by the wrappers


def marker_code(unit: Statement, name: str, arguments: list[str]) -> str:
    """A function that wraps a version of `unit`, so that each call marks these arguments."""
    template, depth = (_MODULE, 3) if isinstance(unit.node, ast.ClassDef) else (_FUNCTION, 2)
    # The picture labels each input as `mark` was given it, so it gets its parameter's name.
    names = _parameter_names(unit.node)
    lines = [f"{names[each]} = {each}" for each in arguments if each in names]
    lines.append(f"tdtutor.mark({', '.join(names.get(each, each) for each in arguments)})")
    return template.format(name=name, marking=("\n" + "    " * depth).join(lines))


def _parameter_names(node: ast.AST) -> dict[str, str]:
    """Such as {"args[0]": "logits", "kwargs['logits']": "logits"}."""
    if is_class := isinstance(node, ast.ClassDef):
        node = next((each for each in node.body if getattr(each, "name", "") == "forward"), node)
    if not isinstance(node, ast.FunctionDef):
        return {}
    by_place = [each.arg for each in (*node.args.posonlyargs, *node.args.args)][is_class:]
    by_keyword = [each.arg for each in (*node.args.args, *node.args.kwonlyargs)]
    names = {f"args[{at}]": name for at, name in enumerate(by_place)}
    names |= {f"kwargs[{name!r}]": name for name in by_keyword}
    return {given: name for given, name in names.items() if name not in _TAKEN}


def batch_arguments(unit: Statement, runs_with: Callable[[Any], bool]) -> list[str]:
    """Such as ["args[0]", "kwargs['mask']"], or none if unsure.

    `runs_with(wrap)` runs the fixed script with `wrap(unit)` in the unit's place. The guess is
    that rows lie along dim 0, and it is kept only if the fixed script then mixes none of them.
    """
    import tdtutor

    chosen: list[str] = []

    def batch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        given = {f"args[{at}]": value for at, value in enumerate(args)}
        given |= {f"kwargs[{name!r}]": value for name, value in kwargs.items()}
        if not chosen:
            rows = {name: size for name, value in given.items() if (size := _rows_of(value)) > 1}
            chosen.extend(name for name in rows if rows[name] == next(iter(rows.values())))
        return [given[name] for name in chosen]

    names: dict[str, Any] = {"tdtutor": tdtutor, "batch": batch}
    exec(marker_code(unit, "wrap", ["*batch(args, kwargs)"]), names)
    with tdtutor.watch(follow=True) as watched:
        has_run = runs_with(names["wrap"])
    return chosen if has_run and not watched.findings else []


def _rows_of(value: object) -> int:
    from torch import nn

    from tdtutor.layout.describing import family_of

    is_data = family_of(value) in ("tensor", "tensordict") and not isinstance(value, nn.Parameter)
    shape = getattr(value, "shape", ()) if is_data else ()
    return shape[0] if shape else 0
