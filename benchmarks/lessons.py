"""Run All on each lesson, beside a bare kernel that does only that lesson's imports.

Name lessons as arguments to run only those.
"""

import ast
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
import psutil
from IPython.core.inputtransformer2 import TransformerManager
from timing import meets

from tdtutor.authoring.kernels import execute
from tdtutor.course.manifest import builtin_folder, load_course

LIMIT = 2.5
CAPSTONE_SECONDS = 60
MOST_GIGABYTES = 1
MOST_GIGABYTES_WITH_RANKS = 1.5

# A spawned worker imports torch again, whatever the lesson does, so that is part of the floor.
_LOADER_WORKER = re.compile(r"DataLoader\(.*num_workers=[1-9]")
_BARE_WORKER = (
    "import torch; "
    "list(torch.utils.data.DataLoader([0], num_workers=1, multiprocessing_context='spawn'))"
)
_BARE_RANKS = (
    "import multiprocessing; "
    "multiprocessing.get_context('spawn').Pool(2).map(exec, ['import torch'] * 2, chunksize=1)"
)


def starts_ranks(notebook: nbformat.NotebookNode) -> bool:
    return any("init_process_group(" in cell.source for cell in notebook.cells)


def imports_of(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """The libraries only: loading tdtutor counts against the lesson."""
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    lines = [
        ast.unparse(node)
        for source in cells
        for node in ast.parse(TransformerManager().transform_cell(source)).body
        if isinstance(node, ast.Import | ast.ImportFrom) and "tdtutor" not in ast.unparse(node)
    ]
    if any(_LOADER_WORKER.search(source) for source in cells):
        lines.append(_BARE_WORKER)
    if starts_ranks(notebook):
        lines.append(_BARE_RANKS)
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("\n".join(lines))])


def seconds_to_run(notebook: nbformat.NotebookNode, folder: Path) -> float:
    """From the kernel's start to the end of the last cell. Run All does not shut a kernel down."""
    clock = nbformat.v4.new_code_cell("import time; print(time.time())")
    timed = nbformat.v4.new_notebook(cells=[*notebook.cells, clock])
    started = time.time()
    execute(timed, folder)
    return float(timed.cells[-1].outputs[0].text) - started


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
        pair = (imports_of(notebook), notebook)
        with sampled_memory() as samples:
            rounds = [[seconds_to_run(one, course.folder) for one in pair] for _ in range(3)]
        bare, whole = map(min, zip(*rounds, strict=True))
        if lesson.id.endswith("capstone"):
            results.append(
                meets(f"{lesson.id} ({whole / bare:.1f}×), seconds", whole, CAPSTONE_SECONDS)
            )
        else:
            results.append(
                meets(f"{lesson.id}, {whole:.1f} s over {bare:.1f} s", whole / bare, LIMIT)
            )
        most = MOST_GIGABYTES_WITH_RANKS if starts_ranks(notebook) else MOST_GIGABYTES
        results.append(meets(f"{lesson.id}, peak GB", max(samples) / 1e9, most))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
