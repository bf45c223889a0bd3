"""Run one notebook under strict nbval, then audit its exercises in the same kernel."""

import contextlib
import copy
import io
import json
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from queue import Empty
from typing import Any
from unittest.mock import patch

import pytest
from nbformat import NotebookNode
from nbval.plugin import coalesce_streams

from tdtutor.authoring.differences import listed, was_and_now
from tdtutor.authoring.kernels import CELL_TIMEOUT
from tdtutor.authoring.outputs import Output, difference
from tdtutor.authoring.problems import NO_FACTS, Problem, cell_name
from tdtutor.authoring.refreshing import errors_of
from tdtutor.course.notebooks import Notebook, first_arguments
from tdtutor.course.versions import (
    installed_versions,
    recorded_versions,
    version_drift,
    versions_text,
)
from tdtutor.ports import reserve_kernel_ports
from tdtutor.render.markup import clip
from tdtutor.render.plain import count

# Nothing that the course folder or the shell configures may loosen the run.
_STRICT = (
    *("--disable-plugin-autoload", "-p", "nbval.plugin", "-p", "no:cacheprovider"),
    *("-c", os.devnull, "--rootdir", ".", "--noconftest", "--color=no", "--capture=fd"),
    *("--nbval", "--nbval-current-env", "--nbval-cell-timeout", str(CELL_TIMEOUT)),
)


def live_problems(path: Path, notebook: Notebook, exercise_ids: tuple[str, ...]) -> list[Problem]:
    reserve_kernel_ports()
    chatter = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(path.parent),
        contextlib.redirect_stdout(chatter),
        contextlib.redirect_stderr(chatter),
        patch.dict(os.environ, PYTEST_ADDOPTS=""),
    ):
        observer = _Observer(notebook, exercise_ids, Path(scratch))
        status = pytest.main([*_STRICT, os.path.join(".", path.name)], plugins=[observer])
    is_explained = observer.cell_problems or observer.reworded
    if status != pytest.ExitCode.OK and not (
        status == pytest.ExitCode.TESTS_FAILED and is_explained
    ):
        return [Problem("nbval", f"nbval did not run:\n{chatter.getvalue()[-1500:]}")]
    versions = [_versions(notebook)] if observer.cell_problems else []
    cells = count(observer.reworded, "cell")
    note = f"In {cells}, tdtutor now words or stores its display differently, with the same facts."
    notes = [Problem("reworded", note, is_note=True)] * bool(observer.reworded)
    return [*observer.cell_problems, *versions, *observer.exercise_problems, *notes]


class _Observer:
    """A pytest plugin that turns nbval's failures into problems."""

    def __init__(self, notebook: Notebook, exercise_ids: tuple[str, ...], scratch: Path) -> None:
        self.notebook = notebook
        self.exercise_ids = exercise_ids
        self.code_indices = [
            index for index, cell in enumerate(notebook["cells"]) if cell["cell_type"] == "code"
        ]
        self.cell_problems: list[Problem] = []
        self.exercise_problems: list[Problem] = []
        self.reworded = 0
        self.audit_file = scratch / "audit.json"
        self.stored: list[Any] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        # nbval joins the cell's streams in place.
        self.stored = coalesce_streams(copy.deepcopy(item.cell.outputs))

    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            where = cell_name(self.notebook, self.code_indices[item.cell_num])
            where += f", nbval's Cell {item.cell_num}"
            if found := _explain(item, call.excinfo.value, self.stored):
                self.cell_problems.append(Problem(*found, where))
            else:
                self.reworded += 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: Any, nextitem: Any) -> None:
        if nextitem is None and self.exercise_ids:
            self.exercise_problems += self._audit(item.parent.kernel)

    def _audit(self, kernel: Any) -> Iterator[Problem]:
        arguments = f"{list(self.exercise_ids)!r}, globals(), {str(self.audit_file)!r}"
        _run_audit(kernel, arguments)
        if not self.audit_file.exists():
            yield Problem("exercise-file", "The exercises hung, or the kernel died before them.")
            return
        for name, kind, message in json.loads(self.audit_file.read_text(encoding="utf-8")):
            yield Problem(kind, message, self._cell_of(name))

    def _cell_of(self, exercise_id: str) -> str:
        for index, cell in enumerate(self.notebook["cells"]):
            if exercise_id in first_arguments(cell, "exercise"):
                return cell_name(self.notebook, index)
        return ""


def _run_audit(kernel: Any, arguments: str) -> None:
    """It leaves no name among the lesson's."""
    module = "__import__('importlib').import_module('tdtutor.authoring.audit')"
    code = f"{module}.write_audit({arguments})"
    if kernel is not None and kernel.is_alive():
        with contextlib.suppress(Empty):
            kernel.await_reply(kernel.execute_cell_input(code, False), CELL_TIMEOUT)


def _explain(item: Any, failure: BaseException, stored: list[Any]) -> tuple[str, str] | None:
    """The kind of problem and its message, or None if only tdtutor's wording has changed."""
    fresh = {"outputs": item.test_outputs or []}
    was, now = (
        "".join(f"{error['ename']}: {error['evalue']}" for error in errors_of(cell))
        for cell in (item.cell, fresh)
    )
    if str(failure) not in ("Cell outputs differ", "Cell execution caused an exception"):
        return "nbval", f"nbval stopped: {failure}"
    if now and not item.options["check_exception"]:
        return "new-error", f"It raises {clip(now, 400)}"
    if was and not now:
        return "error-gone", f"The expected error no longer comes. It was {clip(was, 400)}"
    if was != now:
        return "error-changed", f"The error is reworded.\n{was_and_now(was, now)}"
    found = difference(stored, item.test_outputs, partial(_agree, item))
    shown = listed([*found.changes, *found.doubts])
    if found.changes:
        return "output-changed", f"Its output differs from the stored one.\n{shown}\n"
    if found.doubts:
        return NO_FACTS, f"Its display differs from the stored one, which has no facts.\n{shown}\n"
    return None


def _agree(item: Any, stored: Output, fresh: Output) -> bool:
    return item.compare_outputs([NotebookNode(fresh)], [NotebookNode(stored)])


def _versions(notebook: Notebook) -> Problem:
    recorded = recorded_versions(notebook)
    drift = version_drift(recorded)
    reading = (
        f"Changed: {', '.join(drift)}. An upgrade may have fixed the lesson's bug or reworded its "
        "error. Pin the recorded versions, or update the lesson and run `tdtutor author refresh`."
        if drift
        else "No recorded version has changed. If you meant this, run `tdtutor author refresh`."
    )
    listing = (
        f"Recorded:  {versions_text(recorded)}\nInstalled: {versions_text(installed_versions())}"
    )
    return Problem("versions", f"{listing}\n{reading}")
