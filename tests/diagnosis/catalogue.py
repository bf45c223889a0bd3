"""The rules' examples and the tests' programs, run once; and the texts that are made from them.

`python tests/diagnosis/catalogue.py` rewrites docs/rules.md and the snapshot. Read the diff.
"""

import inspect
import json
import linecache
import re
import runpy
import sys
import warnings
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from itertools import groupby
from operator import call
from pathlib import Path
from textwrap import indent

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))

import tensordict  # noqa: E402
import torch  # noqa: E402
from diagnosis.programs.common import error_of, expects, no_finding  # noqa: E402

from tdtutor import diagnose, watch  # noqa: E402
from tdtutor.adapters.torch import without_torch_functions  # noqa: E402
from tdtutor.diagnosis.origins.evidence import CAUSES, Evidence  # noqa: E402
from tdtutor.diagnosis.registry import Priority, all_rules  # noqa: E402
from tdtutor.diagnosis.scene import scenes_of  # noqa: E402

PAGE, SNAPSHOT = HERE.parents[1] / "docs/rules.md", HERE / "findings.txt"
IMPORTS = """\
import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
from tensordict import TensorDict, lazy_stack
from tensordict.nn import TensorDictModule
from torch import nn
from torch.utils.data import DataLoader
from torchrl.data import Bounded, Composite, LazyTensorStorage, OneHot, ReplayBuffer, Unbounded
from torchrl.envs import GymEnv, GymWrapper, ObservationNorm, SerialEnv, TransformedEnv
from torchrl.modules import QValueModule
from torchrl.objectives.value import GAE
"""
SILENT = """\
## Other ids

| Rule id | Given by |
|---|---|
| `worker/collector` | `diagnose`, for an unexplained error in a collector's process |
| `alias/overwritten` | [`watch`](watch.md): a stored tensor that is overwritten |
| `broadcast/spread-of-one` | [`watch`](watch.md): `std` or `var` over one element |"""


def run(source):
    """Run a program as a notebook would run a cell, and return its variables."""
    name, names = f"<example {abs(hash(source))}>", {"__name__": "__main__"}
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(IMPORTS, names)
    exec(compile(source, name, "exec"), names)
    return names


def collect():
    programs = {rule.id: expects(rule.id)(partial(run, rule.example)) for rule in all_rules()}
    for file in sorted((HERE / "programs").glob("*.py")):
        for name, program in vars(import_module(f"diagnosis.programs.{file.stem}")).items():
            if inspect.isfunction(program) and hasattr(program, "names"):
                programs[f"{file.stem}.{name}"] = program
    for case in json.loads((HERE / "cases/failing.json").read_text()):
        script = partial(runpy.run_path, str(HERE / f"cases/failing/{case['id']}.py"))
        programs[case["id"]] = expects(case["rule"], *case["must_name"], entry=case["entry"])(
            script
        )
    for file in sorted((HERE / "cases/unrelated").glob("*.py")):
        programs[file.stem] = no_finding(partial(runpy.run_path, str(file)))
    return programs


PROGRAMS = collect()
TRACED = {rule.id for rule in all_rules() if rule.needs_watch}


@dataclass
class Outcome:
    findings: list
    reached: set  # the rules that found their site
    answering: list  # those of them that had something to say

    @property
    def text(self):
        """Without the words that are quoted from a library, which change with its releases."""
        said = "\n".join(f"{each.cause}\nFix: {each.fix}" for each in self.findings[:1])
        return re.sub("“.*”", "“…”", said)


def under_watch(program):
    with watch(values=True):
        program()


@cache
def outcome(name, watched=False):
    torch.manual_seed(0)
    is_traced = name in TRACED or not TRACED.isdisjoint(getattr(PROGRAMS[name], "near", ()))
    with warnings.catch_warnings(action="ignore"), tensordict.set_list_to_stack(True):
        error = error_of(under_watch if watched or is_traced else call, PROGRAMS[name])
        findings = diagnose(error).findings
        with without_torch_functions():
            scenes = scenes_of(error)
            pairs = [(rule, scene) for rule in all_rules() * (not watched) for scene in scenes]
            reached = [(rule, scene) for rule, scene in pairs if list(rule.subjects(scene))]
            answering = list(dict.fromkeys(rule for rule, scene in reached if rule.apply(scene)))
        # Left to the garbage collector, a loader waits five seconds for its workers.
        for scene in scenes:
            for frame in scene.inside("_MultiProcessingDataLoaderIter"):
                frame.owner._shutdown_workers()
    return Outcome(findings, {rule.id for rule, _ in reached}, answering)


def snapshot_entry(name):
    return f"{name} -> {PROGRAMS[name].rule}\n{indent(outcome(name).text, '  ')}\n"


def evidence_section():
    rows = [
        f"| {kind.name.replace('_', ' ').capitalize()} | {kind.value} | "
        + (f"`{CAUSES[kind].rule}` |" if kind in CAUSES else "|")
        for kind in Evidence
    ]
    return (
        "## Evidence for an origin\n\nUnder `watch()`, each line is ranked by the first kind of "
        "evidence that holds against it. Of two lines of one kind, the one nearer to the error "
        "comes first, and the finding names both. Where one line alone has a kind with an id, "
        "the finding takes that id and its advice.\n\n"
        "| Kind | What was seen at the line | Rule id |\n|---|---|---|\n" + "\n".join(rows)
    )


def page():
    reasons = dict(re.findall(r"(\w+) = \d+  # (.*)", inspect.getsource(Priority)))
    parts = [
        "# The rules of `diagnose`\n\n"
        "Look up a finding's `.rule` here. Rules are asked by priority, and the first to answer "
        "gives the finding. [Diagnosing your own failures](diagnose.md) says how to read one. This "
        "page is written by `python tests/diagnosis/catalogue.py`, which runs every example, and "
        "a test keeps it current. “…” stands for words that are quoted from a library.\n\n"
        "The rules of the priorities “traced” and “unexplained” need `watch()`. "
        f"The examples use these imports:\n\n```python\n{IMPORTS}```"
    ]
    for priority, rules in groupby(all_rules(), key=lambda rule: rule.priority):
        title = priority.name.replace("_", " ").lower()
        parts.append(f"## Priority {priority.value}: {title}\n\n{reasons[priority.name]}")
        for rule in rules:
            said = outcome(rule.id).text.replace("\n", "\n>\n> ")
            parts.append(
                f"### `{rule.id}`\n\n{rule.summary}\n\n```python\n{rule.example}\n```\n\n> {said}"
            )
    return "\n\n".join([*parts, evidence_section(), SILENT]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    failures = [name for name, program in PROGRAMS.items() if program.rule not in (None, name)]
    SNAPSHOT.write_text("\n".join(map(snapshot_entry, failures)), encoding="utf-8")
