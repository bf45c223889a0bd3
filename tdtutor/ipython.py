"""`%%watch`, and `%load_ext tdtutor`: the diagnosis under a failing cell's traceback."""

import ast
import sys
from typing import Any

from IPython import get_ipython
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

import tdtutor

_EVENT = "post_run_cell"


class _AfterCell:
    def __init__(self) -> None:
        self._seen = _last_shown_error()

    def __call__(self, result: Any) -> None:
        # Magics such as %run print a traceback themselves, and the cell then counts as a success.
        last = _last_shown_error()
        error = getattr(result, "error_in_exec", None)
        if error is None and last is not self._seen:
            error = last
        self._seen = last
        if isinstance(error, Exception) and (found := tdtutor.diagnose(error)).findings:
            display(found)


@magic_arguments(name="%watch")
@argument("--values", action="store_true", help="read the data too, for the first NaN or infinity")
@argument("--follow", action="store_true", help="follow each element, to see where two rows meet")
@argument("--include", action="append", default=[], help="an installed package to count as yours")
def _watch_cell(line: str, cell: str) -> Any:
    """Run the cell under `tdtutor.watch`, and show what it saw."""
    __tracebackhide__ = True
    options, shell = parse_argstring(_watch_cell, line), get_ipython()
    # A line stands in for `%%watch`, so that line numbers match the cell's.
    source = "# %%watch\n" + shell.transform_cell(cell)
    filename = shell.compile.cache(source, shell.execution_count)
    tree = ast.parse(source, filename)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    watched, value = tdtutor.watch(options.values, options.include, options.follow), None
    try:
        with watched:
            exec(compile(tree, filename, "exec"), shell.user_ns)
            if isinstance(last, ast.Expr):
                value = eval(compile(ast.Expression(last.value), filename, "eval"), shell.user_ns)
    finally:
        # Above a traceback, an all-clear would only confuse.
        if watched.findings or sys.exception() is None:
            display(watched)
    return value


def offer_watch() -> None:
    """`import tdtutor` calls this, so it loads no torch and leaves another `%%watch` alone."""
    shell = get_ipython()
    if shell and "watch" not in shell.magics_manager.magics["cell"]:
        shell.register_magic_function(_watch_cell, "cell", "watch")


def load(shell: Any) -> None:
    unload(shell)
    shell.register_magic_function(_watch_cell, "cell", "watch")
    shell.events.register(_EVENT, _AfterCell())


def unload(shell: Any) -> None:
    shell.magics_manager.magics["cell"].pop("watch", None)
    for callback in list(shell.events.callbacks[_EVENT]):
        # By module, since %autoreload may have replaced the class.
        if type(callback).__module__ == __name__:
            shell.events.unregister(_EVENT, callback)


def _last_shown_error() -> BaseException | None:
    return getattr(sys, "last_value", None)
