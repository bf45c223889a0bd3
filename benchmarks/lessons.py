"""Run All on each lesson, beside a bare kernel that does only that lesson's imports.

Name lessons as arguments to run only those.
"""

import ast
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import nbformat
import psutil
from IPython.core.inputtransformer2 import TransformerManager
from timing import best_times, meets

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.kernels import execute

LIMIT = 2.5
CAPSTONE_SECONDS = 60
MOST_GIGABYTES = 1


def imports_of(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """The libraries only: loading tdtutor counts against the lesson."""
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    lines = [
        ast.unparse(node)
        for source in cells
        for node in ast.parse(TransformerManager().transform_cell(source)).body
        if isinstance(node, ast.Import | ast.ImportFrom) and "tdtutor" not in ast.unparse(node)
    ]
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("\n".join(lines))])


@contextmanager
def sampled_memory() -> Iterator[list[int]]:
    """Resident bytes of the kernel and its workers together."""
    samples, stop = [0], threading.Event()

    def sample() -> None:
        while not stop.wait(0.1):
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                samples.append(sum(child.memory_info().rss for child in children))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        stop.set()
        sampler.join()


def main() -> int:
    course = load_course(builtin_folder())
    results = []
    for lesson in [course.lesson(name) for name in sys.argv[1:]] or course.lessons:
        notebook = nbformat.read(course.folder / lesson.notebook, as_version=4)
        runs = [partial(execute, one, course.folder) for one in (imports_of(notebook), notebook)]
        with sampled_memory() as samples:
            bare, whole = best_times(*runs, repeats=2)
        if lesson.id == "capstone":
            results.append(
                meets(f"capstone ({whole / bare:.1f}×), seconds", whole, CAPSTONE_SECONDS)
            )
        else:
            results.append(
                meets(f"{lesson.id}, {whole:.1f} s over {bare:.1f} s", whole / bare, LIMIT)
            )
        results.append(meets(f"{lesson.id}, peak GB", max(samples) / 1e9, MOST_GIGABYTES))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
