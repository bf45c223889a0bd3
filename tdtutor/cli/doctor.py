"""Check the installation, the course and your workspace."""

import os
import platform
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path

from tdtutor.cli import locating
from tdtutor.cli.start import PREBUILT
from tdtutor.course.manifest import Course
from tdtutor.course.notebooks import read_notebook
from tdtutor.course.versions import LIBRARIES, recorded_versions, version_drift
from tdtutor.course.workspace import Workspace

Result = tuple[str, str]  # "ok", "note" or "FAIL"; and what to say

REINSTALL = "Install tdtutor again, as the README describes."


def configure(parser: ArgumentParser) -> None:
    locating.add_options(parser)


def main(args: Namespace) -> int:
    course, workspace = locating.locate(args)
    print(f"Python {platform.python_version()} at {sys.executable}")
    failures = 0
    for results in (_libraries(), _jupyter(), _kernel(), _course(course), _workspace(workspace)):
        for level, message in results:
            print(f"{level:<4}  {message}", flush=True)
            failures += level == "FAIL"
    print(f"{failures} to mend." if failures else "Ready. Run `tdtutor start`.")
    return int(failures > 0)


def _libraries() -> Iterator[Result]:
    for name in (*LIBRARIES, "matplotlib", "jupyterlab", "ipywidgets", "nbval"):
        try:
            import_module(name)
            yield "ok", f"{name} {metadata.version(name)}"
        except Exception as error:
            yield "FAIL", f"{name} does not import: {type(error).__name__}: {error}. {REINSTALL}"


def _jupyter() -> Iterator[Result]:
    try:
        from jupyter_core.paths import jupyter_config_path, jupyter_path
    except ImportError:
        return  # already reported, as jupyterlab
    parts = {
        "JupyterLab's widget extension": jupyter_path(
            "labextensions", "@jupyter-widgets", "jupyterlab-manager"
        ),
        "tdtutor's JupyterLab extension": [
            *jupyter_path("labextensions", "tdtutor"),
            str(PREBUILT / "tdtutor"),
        ],
        "tdtutor's server extension": [
            os.path.join(folder, "jupyter_server_config.d", "tdtutor.json")
            for folder in jupyter_config_path()
        ],
    }
    for part, places in parts.items():
        found = any(map(os.path.exists, places))
        yield ("ok", part) if found else ("FAIL", f"{part} is missing. {REINSTALL}")


def _kernel() -> Iterator[Result]:
    try:
        from nbformat.v4 import new_code_cell, new_notebook

        from tdtutor.authoring.kernels import execute

        execute(new_notebook(cells=[new_code_cell("import ipywidgets, tdtutor")]), Path.cwd())
        yield "ok", "a kernel starts and imports tdtutor"
    except Exception as error:
        yield "FAIL", f"a kernel cannot run a cell: {type(error).__name__}: {error}. {REINSTALL}"


def _course(course: Course) -> Iterator[Result]:
    notebooks = [read_notebook(course.folder / name) for name in course.notebooks]
    yield "ok", f"the course {course.id} has its {len(notebooks)} notebooks"
    drift = {line for notebook in notebooks for line in version_drift(recorded_versions(notebook))}
    for line in sorted(drift):
        yield "note", f"{line}: messages may differ a little from those that the lessons quote"


def _workspace(workspace: Workspace) -> Iterator[Result]:
    nearest = next(path for path in (workspace.folder, *workspace.folder.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        yield "FAIL", f"{nearest} is not a folder that you can write to. Pick another --workspace."
        return
    yield "ok", f"the workspace {'is' if workspace.exists else 'can be made'} at {workspace.folder}"
    if trouble := workspace.log().trouble():
        yield "note", f"in the progress file: {trouble}"
