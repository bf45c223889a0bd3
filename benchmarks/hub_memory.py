"""Memory for each learner on JupyterHub, while a room of them runs lessons at once.

Run it as root on Linux: it creates throwaway accounts, and removes them.
"""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from tdtutor.course import notebooks
from tdtutor.course.manifest import builtin_folder, load_course

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.hub_site import Visitor, processes_of, running_hub, throwaway_site  # noqa: E402

# One that imports torchrl, the one that adds transformers, and the longest.
LESSONS = ("collector_stacking", "lazy_stack_tokens", "capstone")
KINDS = ("pss", "rss", "uss")


def mebibytes(processes: Iterable[psutil.Process]) -> dict[str, float]:
    total: dict[str, float] = dict.fromkeys(KINDS, 0.0)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_full_info()
            for kind in KINDS:
                total[kind] += getattr(memory, kind) / 2**20
    return total


def print_row(label: str, processes: Iterable[psutil.Process], shared_by: int) -> None:
    figures = "".join(f"{size / shared_by:7.0f}" for size in mebibytes(processes).values())
    print(f"  {label:34}{figures}", flush=True)


def run_notebook(notebook: str, visitor: Visitor) -> None:
    cells = notebooks.code_cells(notebooks.read_notebook(builtin_folder() / notebook))
    with visitor.kernel(notebook) as run:
        for cell in cells:
            reply = run(notebooks.text_of(cell["source"]))
            if reply["status"] != "ok" and "raises-exception" not in cell["metadata"].get(
                "tags", []
            ):
                raise RuntimeError(f"{notebook} failed, so its figure would be wrong: {reply}")


def measure(
    label: str, step: Callable[[Visitor], object], room: list[Visitor], roles: dict[int, str]
) -> None:
    """Every learner takes the step at once. What it leaves running is filed under `label`."""

    def running() -> list[psutil.Process]:
        return [process for visitor in room for process in processes_of(visitor.name)]

    peak = 0.0
    with ThreadPoolExecutor(len(room)) as pool:
        steps = [pool.submit(step, visitor) for visitor in room]
        while wait(steps, timeout=2).not_done:
            peak = max(peak, mebibytes(running())["pss"])
        for done in steps:
            done.result()
    by_role = defaultdict(list)
    for process in running():
        by_role[roles.setdefault(process.pid, label)].append(process)
    peak = max(peak, mebibytes(running())["pss"])
    print(f"After {label} (the highest total PSS seen was {peak / len(room):.0f})")
    for role, processes in by_role.items():
        print_row(role, processes, len(room))
    print_row("total", running(), len(room))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learners", type=int, default=10)
    learners = parser.parse_args().learners
    if os.geteuid() != 0 or learners < 1:
        parser.error("it needs root, and at least one learner")
    course = load_course(builtin_folder())
    roles: dict[int, str] = {}
    # Nothing is culled, as when learners leave their earlier lessons running.
    with throwaway_site(learners) as site, running_hub(site, IDLE_MINUTES=0) as (address, hub):
        room = [Visitor(address, name) for name in site.passwords]
        print(f"{f'MiB a learner, mean of {learners}':36}{'PSS':>7}{'RSS':>7}{'USS':>7}")
        measure("server", lambda visitor: visitor.enter(site.passwords[visitor.name]), room, roles)
        for notebook in (course.start, *(course.lesson(name).notebook for name in LESSONS)):
            measure(notebook, partial(run_notebook, notebook), room, roles)
        print("Once for the room")
        print_row("hub and proxy", [p for p in (hub, *hub.children()) if p.uids().real == 0], 1)


if __name__ == "__main__":
    main()
