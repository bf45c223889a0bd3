"""Run one notebook under strict nbval, then audit its exercises in the same kernel."""

import contextlib
import difflib
import io
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from queue import Empty
from typing import Any
from unittest.mock import patch

import pytest

from tdtutor.authoring.kernels import CELL_TIMEOUT
from tdtutor.authoring.problems import Problem, cell_name
from tdtutor.authoring.refreshing import errors_of
from tdtutor.course.notebooks import Notebook, first_arguments, text_of
from tdtutor.course.versions import (
    installed_versions,
    recorded_versions,
    version_drift,
    versions_text,
)
from tdtutor.render.markup import clip

MOST_DIFF_LINES = 14

# Nothing that the course folder or the shell configures may loosen the run.
_STRICT = (
    *("--disable-plugin-autoload", "-p", "nbval.plugin", "-p", "no:cacheprovider"),
    *("-c", os.devnull, "--rootdir", ".", "--noconftest", "--color=no", "--capture=fd"),
    *("--nbval", "--nbval-current-env", "--nbval-cell-timeout", str(CELL_TIMEOUT)),
)


def live_problems(path: Path, notebook: Notebook, exercise_ids: tuple[str, ...]) -> list[Problem]:
    observer = _Observer(notebook, exercise_ids)
    chatter = io.StringIO()
    with (
        contextlib.chdir(path.parent),
        contextlib.redirect_stdout(chatter),
        contextlib.redirect_stderr(chatter),
        patch.dict(os.environ, PYTEST_ADDOPTS=""),
    ):
        status = pytest.main([*_STRICT, os.path.join(".", path.name)], plugins=[observer])
    if status != pytest.ExitCode.OK and not observer.cell_problems:
        return [Problem("nbval", f"nbval did not run:\n{chatter.getvalue()[-1500:]}")]
    versions = [_versions(notebook)] if observer.cell_problems else []
    return [*observer.cell_problems, *versions, *observer.exercise_problems]


class _Observer:
    """A pytest plugin that turns nbval's failures into problems."""

    def __init__(self, notebook: Notebook, exercise_ids: tuple[str, ...]) -> None:
        self.notebook = notebook
        self.exercise_ids = exercise_ids
        self.code_indices = [
            index for index, cell in enumerate(notebook["cells"]) if cell["cell_type"] == "code"
        ]
        self.cell_problems: list[Problem] = []
        self.exercise_problems: list[Problem] = []

    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            where = cell_name(self.notebook, self.code_indices[item.cell_num])
            self.cell_problems.append(Problem(*_explain(item, call.excinfo.value), where))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: Any, nextitem: Any) -> None:
        if nextitem is None and self.exercise_ids:
            self.exercise_problems += self._audit(item.parent.kernel)

    def _audit(self, kernel: Any) -> Iterator[Problem]:
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "audit.json")
            code = (
                "from tdtutor.authoring.audit import write_audit\n"
                f"write_audit({list(self.exercise_ids)!r}, globals(), {str(report)!r})"
            )
            if kernel is not None and kernel.is_alive():
                with contextlib.suppress(Empty):
                    kernel.await_reply(kernel.execute_cell_input(code, False), CELL_TIMEOUT)
            if not report.exists():
                yield Problem(
                    "exercise-file", "The exercises hung, or the kernel died before them."
                )
                return
            for name, kind, message in json.loads(report.read_text(encoding="utf-8")):
                yield Problem(kind, message, self._cell_of(name))

    def _cell_of(self, exercise_id: str) -> str:
        for index, cell in enumerate(self.notebook["cells"]):
            if exercise_id in first_arguments(cell, "exercise"):
                return cell_name(self.notebook, index)
        return ""


def _explain(item: Any, failure: BaseException) -> tuple[str, str]:
    fresh = {"outputs": item.test_outputs or []}
    was, now = (
        [clip(f"{error['ename']}: {error['evalue']}", 400) for error in errors_of(cell)]
        for cell in (item.cell, fresh)
    )
    if str(failure) not in ("Cell outputs differ", "Cell execution caused an exception"):
        return "nbval", f"nbval stopped: {failure}"
    if now and not item.options["check_exception"]:
        return "new-error", f"It raises {now[0]}"
    if was and not now:
        return "error-gone", f"The expected error no longer comes. It was {was[0]}"
    if was != now:
        return "error-changed", f"The error is reworded.\n  was: {was and was[0]}\n  now: {now[0]}"
    lines = difflib.unified_diff(
        _lines(item.cell), _lines(fresh), "stored", "now", lineterm="", n=1
    )
    diff = [clip(line, 200) for line in lines][:MOST_DIFF_LINES]
    details = "\n".join(diff) or "Its text is the same; another form of it, such as HTML, is not."
    return "output-changed", f"Its output differs from the stored one.\n{details}\n"


def _lines(cell: dict[str, Any]) -> list[str]:
    texts = [o.get("text") or o.get("data", {}).get("text/plain", "") for o in cell["outputs"]]
    return [re.sub(r"\x1b\[[\d;]*m", "", line) for t in texts for line in text_of(t).splitlines()]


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
