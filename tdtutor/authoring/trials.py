"""Run the two scripts of an incident, in a process and an empty folder of their own."""

import ast
import io
import json
import os
import subprocess
import sys
import traceback
import warnings
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from tdtutor.authoring.isolation import isolated
from tdtutor.authoring.marking import batch_arguments
from tdtutor.authoring.outside import SELF_CONTAINED, files_guarded, refuse_outside_use
from tdtutor.authoring.scripts import Script, Statement, bound_names, read_script, split
from tdtutor.errors import UserError
from tdtutor.render.markup import clip, printable

TIME_LIMIT = 300
LAST_VALUE = "_"  # stands for the value of a script's last line
_LOSSES = "the losses"  # kept among the variables, under a name that none can have


@dataclass(frozen=True)
class Run:
    printed: str
    warned: bool
    refused: str  # the first use of an outside file, such as "reads /data/a.csv"
    printed_before: list[tuple[int, int]]  # each top-level line, and the length printed by then
    valued: list[int]  # the top-level lines whose value a notebook would display
    error: str = ""  # its type
    message: str = ""
    line: int = 0  # of the top-level statement that raised
    is_outside: bool = False  # it failed for want of a file or a module


@dataclass(frozen=True)
class Trials:
    buggy: Run
    fixed: Run
    results: list[str]  # the fixed script's variables that hold data, the same on each run
    has_losses: bool  # it calls `backward`, on the same values each time
    batch: list[str]  # the arguments of the differing definition that hold its rows


def try_scripts(buggy: Script, fixed: Script) -> Trials:
    """Refuses a pair that cannot make a lesson."""
    for script in (buggy, fixed):
        refuse_outside_use(script)
    first, second, again, results, batch = _run_apart(buggy, fixed)
    for script, run in ((buggy, first), (fixed, second)):
        if run.refused:
            told = f"{script.path} {run.refused}, an outside file. It was stopped."
            raise UserError(printable(f"{told} {SELF_CONTAINED}"))
        if run.is_outside:
            raise UserError(f"{script.path} needs an outside file: {_told(run)}. {SELF_CONTAINED}")
        if any(each.is_import and each.node.lineno == run.line for each in script.statements):
            raise UserError(
                f"{script.path} fails on an import: {_told(run)}. Install what it needs or, if "
                "that is the incident, move the import into a function."
            )
        if run.error == "SystemExit":
            raise UserError(f"{script.path} exits, which a cell cannot. Raise, or let it end.")
    if second.error:
        advice = "Mend it, or swap --buggy and --fixed." if not first.error else "Mend it."
        raise UserError(
            f"The fix fails: {fixed.path}, line {second.line}: {_told(second)}. {advice}"
        )
    if (again.printed, again.error) != (second.printed, second.error):
        raise UserError(
            f"{fixed.path} does something different on each run, so no output could be checked. "
            "Seed its envs and generators, and print no times or addresses."
        )
    if not first.error and first.printed == second.printed:
        raise UserError(
            f"{buggy.path} does not fail, and prints the same as {fixed.path}. "
            "If the bug is silent, make both print the number that goes wrong."
        )
    return Trials(first, second, [n for n in results if n != _LOSSES], _LOSSES in results, batch)


def _told(run: Run) -> str:
    return printable(clip(f"{run.error}: {run.message}", 300)).rstrip(".")


def _run_apart(buggy: Script, fixed: Script) -> tuple[Run, Run, Run, list[str], list[str]]:
    with isolated() as empty:
        report = empty.parent / "runs.jsonl"
        report.touch()
        paths = [str(script.path.resolve()) for script in (buggy, fixed)]
        ending = "crashed Python, or ended its process"
        try:
            subprocess.run(
                [sys.executable, "-m", __name__, str(report), *paths],
                cwd=empty,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            ending = f"was still running after {TIME_LIMIT} seconds"
        lines = [json.loads(line) for line in report.read_text(encoding="utf-8").splitlines()]
        if len(lines) < 4:
            culprit = fixed if lines else buggy
            raise UserError(f"{culprit.path} {ending}. A lesson needs a quick, ordinary failure.")
        if written := sorted(os.listdir(empty)):
            raise UserError(
                f"The scripts write {written[0]}, which would land in the course. Remove that, or "
                "write under tempfile.mkdtemp()."
            )
    batch = lines[4] if lines[4:] else []  # A lesson can do without.
    return Run(**lines[0]), Run(**lines[1]), Run(**lines[2]), lines[3], batch


def _run(script: Script, root: Path, **given: object) -> tuple[Run, dict[str, Any]]:
    import torch

    from tdtutor.checks.seeding import seeded

    body = [statement.node for statement in script.statements]
    kept = {}
    for at, node in enumerate(body):
        if isinstance(node, ast.Expr):
            kept[node.lineno] = LAST_VALUE if node is body[-1] else f"__line_{node.lineno}"
            keeping = ast.Assign([ast.Name(kept[node.lineno], ast.Store())], node.value)
            body[at] = ast.fix_missing_locations(ast.copy_location(keeping, node))
    module = sys.modules["__main__"] = ModuleType("__main__")
    printed = io.StringIO()
    starts: list[tuple[int, int]] = []
    vars(module).update(given, __reached=lambda line: starts.append((line, printed.tell())))
    body = [each for node in body for each in _announced(node)]
    failure: dict[str, Any] = {}
    with (
        seeded(),
        files_guarded(root) as guard,
        patch("torch.autograd.backward", wraps=torch.autograd.backward) as backward,
        redirect_stdout(printed),
        warnings.catch_warnings(record=True, action="always") as warned,
    ):
        try:
            exec(compile(ast.Module(body, []), script.path.name, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            beside = script.path.parent / (getattr(error, "name", None) or "?").partition(".")[0]
            is_neighbour = beside.is_dir() or beside.with_suffix(".py").is_file()
            frames = traceback.extract_tb(error.__traceback__)
            failure = {
                "error": type(error).__name__,
                "message": str(error),
                "line": frames[min(1, len(frames) - 1)].lineno,
                "is_outside": isinstance(error, OSError)
                or (isinstance(error, ImportError) and is_neighbour),
            }
    losses = [call.args[0] for call in backward.call_args_list if call.args]
    is_plain = losses and all(isinstance(loss, torch.Tensor) for loss in losses)
    variables = vars(module) | {_LOSSES: losses if is_plain else None}
    valued = [line for line, name in kept.items() if variables.get(name) is not None]
    refused = next(iter(guard.refused), "")
    return Run(printed.getvalue(), bool(warned), refused, starts, valued, **failure), variables


def _announced(node: ast.stmt) -> list[ast.stmt]:
    if isinstance(node, ast.Import | ast.ImportFrom):  # Nothing may precede `from __future__`.
        return [node]
    return [ast.parse(f"__reached({node.lineno})").body[0], node]


def _batch_of(buggy: Script, fixed: Script, root: Path) -> list[str]:
    if not (versions := split(buggy, fixed).unit):
        return []
    unit = versions[1]
    name, at = bound_names(unit.node)[0], fixed.statements.index(unit) + 1
    code = f"{name} = __wrap({name})"
    wrapping = Statement(code, ast.parse(code).body[0])
    script = replace(fixed, statements=(*fixed.statements[:at], wrapping, *fixed.statements[at:]))
    return batch_arguments(unit, lambda wrap: not _run(script, root, __wrap=wrap)[0].error)


def _is_result(name: str, first: Any, second: Any) -> bool:
    from tdtutor.checking import same

    is_counter = type(first) is int and name != LAST_VALUE
    if first is None or is_counter or callable(first) or isinstance(first, ModuleType | str):
        return False
    try:
        same(first, second)
    except Exception:
        return False
    return True


def _main(report: str, *paths: str) -> None:
    buggy, fixed = (read_script(Path(path)) for path in paths)
    del sys.argv[1:]
    variables, root = [], Path(report).parent
    with open(report, "w", encoding="utf-8") as file:
        for script in (buggy, fixed, fixed):
            run, names = _run(script, root)
            variables.append(names)
            print(json.dumps(asdict(run)), file=file, flush=True)
        _, first, second = variables
        own = [name for name in first if not name.startswith("__")]
        results = [name for name in own if _is_result(name, first[name], second.get(name))]
        print(json.dumps(results), file=file, flush=True)
        print(json.dumps([] if run.error else _batch_of(buggy, fixed, root)), file=file)


if __name__ == "__main__":
    _main(*sys.argv[1:])
