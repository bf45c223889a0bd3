"""On the labelled programs and the drills, the scores hold and no disguise moves an origin."""

import ast
import json
import random
import re
import sys
from functools import cache, partial
from pathlib import Path

import pytest

from tdtutor import diagnose, watch
from tdtutor.lesson.drills import behaviour

FOLDER = Path(__file__).with_name("cases")
sys.path += [str(FOLDER), str(Path(__file__).parents[2] / "benchmarks")]

from drills import AMONG, released_drills  # noqa: E402
from forking import in_fork, repaired  # noqa: E402
from score_origins import MOST_LINES, examine, faulty_lines  # noqa: E402

pytestmark = [pytest.mark.posix, pytest.mark.filterwarnings("ignore")]
CASES = {case["id"]: case for case in json.loads((FOLDER / "origins.json").read_text())}
SEED = 16
NAMES = ["batch_size", "mask", "float64", "squeeze", "reset", "reward", "logits", "shape", "done"]
COMMENTS = [
    "not float64",
    "x.squeeze() / len(x) is nan",
    "TensorDict(batch_size=8) from the DataLoader(",
    "env.reset() and np.zeros(3), then .shape",
    "raise if wrong: this line is the bug",
]


def source_of(name):
    return (FOLDER / "origins" / f"{name}.py").read_text()


def answer_for(source):
    load_libraries()
    return in_fork(partial(examine, source, False))


@cache
def load_libraries():
    """Each fork would otherwise load them again."""
    import torch
    import torchrl.collectors
    import torchrl.objectives  # noqa: F401

    torch.optim.SGD([torch.zeros(1)])
    diagnose(KeyError())


@cache
def answer(name):
    return answer_for(source_of(name))


def renamed(source, rng):
    """Every variable gets a misleading name, but for those that are also keywords or keys."""
    parts = list(ast.walk(ast.parse(source)))
    uses = [(e, e.id) for e in parts if isinstance(e, ast.Name)]
    uses += [(e, e.arg) for e in parts if isinstance(e, ast.arg)]
    bound = {name for e, name in uses if not isinstance(getattr(e, "ctx", None), ast.Load)}
    kept = {getattr(e, field, None) for e in parts for field in ("attr", "name")} | {"options"}
    kept |= {e.arg for e in parts if isinstance(e, ast.keyword)}
    kept |= {e.value for e in parts if isinstance(e, ast.Constant)}
    kept |= set(re.findall(r"\w+_space|(?<={)\w+", source))  # class attributes, and f-strings
    new = {name: f"{rng.choice(NAMES)}_{at}" for at, name in enumerate(sorted(bound - kept))}
    lines = source.splitlines()
    for use, name in sorted(uses, key=lambda pair: -pair[0].col_offset):
        line, at = lines[use.lineno - 1], use.col_offset
        if name in new:
            lines[use.lineno - 1] = line[:at] + new[name] + line[at + len(name) :]
    return "\n".join(lines)


def disguised(name):
    """Most of the new sizes equal another in the program, which used to mislead."""
    rng, (old, new) = random.Random(f"{SEED} {name}"), CASES[name]["other_size"]
    edge = r"(?<![\w.])" * old[0].isdigit()
    source, count = re.subn(rf"{edge}{re.escape(old)}(?![\w.])", new, source_of(name))
    assert count
    lines = renamed(source, rng).splitlines()
    return "".join(f"{line}  # {rng.choice(COMMENTS)}\n" for line in lines)


def test_the_faulty_line_is_mostly_first_and_nearly_always_listed():
    first = listed = 0
    for name, case in CASES.items():
        assert answer(name)["raised"] in case["exc_type"].split(" or "), name
        wanted, lines = faulty_lines(source_of(name), case), answer(name)["lines"]
        first += bool(wanted & set(lines[:1]))
        listed += bool(wanted & set(lines[:MOST_LINES]))
    assert first >= 0.8 * len(CASES) and listed >= 0.9 * len(CASES), (first, listed)


@pytest.mark.parametrize("name", CASES)
def test_names_comments_and_sizes_do_not_move_the_origin(name):
    plain, other = answer(name), answer_for(disguised(name))
    assert other["raised"] == plain["raised"]
    assert other["lines"][:1] == plain["lines"][:1] != [], other["text"]


@pytest.mark.parametrize("name", CASES)
def test_the_repaired_program_is_left_alone(name):
    assert answer_for(repaired(source_of(name), CASES[name])) == {"raised": None, "findings": []}


def rank_of_the_faulty_line(drill):
    main, bug = behaviour.load(drill.planted)["main"], drill.bug

    def watched(seed):
        with watch(values=True):
            return main(seed)

    faulty = range(bug.line, bug.line + bug.planted.count("\n"))
    for first in diagnose(behaviour.run(watched, behaviour.SHOWN_SEED).error).findings[:1]:
        lines = filter(None, (first.origin, *first.trail, first.line))
        return next((at for at, line in enumerate(lines) if line.number in faulty), None)
    return None


def test_the_released_drills_that_raise_lead_to_their_lines():
    import torchrl.modules  # noqa: F401 (as drill notebooks do; it moves where a NaN shows)

    ranks = [rank_of_the_faulty_line(each) for each in released_drills() if not each.is_silent]
    first, named = ranks.count(0), sum(rank in range(AMONG) for rank in ranks)
    print(f"first {first}, named {named}, of {len(ranks)}")
    assert first >= 52 / 75 * len(ranks) and named >= 64 / 75 * len(ranks)
