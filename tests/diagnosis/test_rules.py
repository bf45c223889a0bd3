"""Every rule meets real failures, the same with their messages replaced, and near misses."""

import json
import re
import runpy
import tomllib
import warnings
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import pytest
import tensordict

from tdtutor import diagnose, diagnosis
from tdtutor.diagnosis import rules
from tdtutor.diagnosis.scene import scenes_of
from tdtutor.diagnosis.wording import LONGEST
from tdtutor.recording.frames import chain_of

HERE = Path(__file__).parent
COURSE = tomllib.loads((HERE.parents[1] / "notebooks/course.toml").read_text(encoding="utf-8"))
LESSONS = {None, *(lesson["id"] for lesson in COURSE["lessons"])}
# With one operand gone, the numbers in the message are the only evidence.
NEEDS_THE_MESSAGE = {"operands.shape_temp"}


def collect():
    """Each program by name, with the names and the entry that its finding must give."""
    programs = {}
    for file in sorted((HERE / "programs").glob("*.py")):
        for name, program in vars(import_module(f"diagnosis.programs.{file.stem}")).items():
            if hasattr(program, "__code__") and hasattr(program, "names"):
                programs[f"{file.stem}.{name}"] = program, program.names, program.entry
    for case in json.loads((HERE / "cases/failing.json").read_text()):
        script = partial(runpy.run_path, str(HERE / f"cases/failing/{case['id']}.py"))
        programs[case["id"]] = script, case["must_name"], case["entry"]
    for file in sorted((HERE / "cases/unrelated").glob("*.py")):
        programs[file.stem] = partial(runpy.run_path, str(file)), (), None
    return programs


PROGRAMS = collect()
FAILURES = [name for name, (_, names, _) in PROGRAMS.items() if names]
NEAR_MISSES = [name for name in PROGRAMS if name not in FAILURES]


@cache
def outcome(name):
    """The findings, the rule behind them, and the findings once the messages are replaced."""
    with warnings.catch_warnings(action="ignore"), tensordict.set_list_to_stack(True):
        try:
            PROGRAMS[name][0]()
        except Exception as error:
            findings = diagnose(error).findings
            # Run bare, so that a rule which trips fails the test and is not passed over.
            with diagnosis._leaving_no_trace():
                scenes = scenes_of(error)
                fired = (rule for rule in rules.RULES for scene in scenes if list(rule(scene)))
                rule = next(fired, None)
            for link in chain_of(error):
                link.args = ("reworded",)
            reworded = diagnose(error).findings
            # Left to the garbage collector, a loader waits five seconds for its workers.
            for scene in scenes:
                for frame in scene.inside("_MultiProcessingDataLoaderIter"):
                    frame.owner._shutdown_workers()
            return findings, rule, reworded
    pytest.fail("the program did not raise")


@pytest.mark.parametrize("name", FAILURES)
def test_a_real_failure_is_named(name):
    _, names, entry = PROGRAMS[name]
    findings, _, _ = outcome(name)
    assert findings
    first = findings[0]
    text = f"{first.cause} {first.fix}"
    assert [each for each in names if each not in text] == [], text
    assert entry is None or first.entry == entry
    assert len(text) <= LONGEST
    assert not re.search(r"0x[0-9a-f]{6}|site-packages|\{\}", text)
    assert first.lesson in LESSONS
    assert first.line.text
    for field, expected in getattr(PROGRAMS[name][0], "fields", {}).items():
        assert getattr(first, field) == expected


@pytest.mark.parametrize("name", [name for name in FAILURES if name not in NEEDS_THE_MESSAGE])
def test_the_message_does_not_matter(name):
    findings, _, reworded = outcome(name)
    assert findings
    assert reworded == findings


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_gets_no_finding(name):
    assert outcome(name)[0] == []


def test_every_rule_explains_some_real_failure():
    assert set(rules.RULES) - {outcome(name)[1] for name in FAILURES} == set()


def test_every_rule_has_a_near_miss_of_its_own():
    covered = {rule for name in NEAR_MISSES for rule in getattr(PROGRAMS[name][0], "rules", ())}
    assert covered == {rule.__name__ for rule in rules.RULES}
