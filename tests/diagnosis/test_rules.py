"""Every rule meets its example, real failures, and near misses that really reach it."""

import ast
import re
from pathlib import Path

import pytest
from diagnosis.catalogue import PAGE, PROGRAMS, SNAPSHOT, outcome, page, snapshot_entry

from tdtutor import diagnosis
from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.diagnosis.explanations import LONGEST
from tdtutor.diagnosis.registry import all_rules

RULE_IDS = [rule.id for rule in all_rules()]
FAILURES = [name for name, program in PROGRAMS.items() if program.rule]
NEAR_MISSES = [name for name in PROGRAMS if name not in FAILURES]
IN_PROCESS = [name for name in FAILURES if "worker" not in PROGRAMS[name].rule]
SOURCES = sorted((Path(diagnosis.__file__).parent / "rules").rglob("*.py"))
REWRITE = "if the change is meant, run `python tests/diagnosis/catalogue.py`"


@pytest.mark.parametrize("name", FAILURES)
def test_a_real_failure_is_named_by_its_rule(name):
    program, result = PROGRAMS[name], outcome(name)
    assert [each.rule for each in result.findings[:1]] == [program.rule]
    first = result.findings[0]
    text = f"{first.cause} {first.fix}"
    assert [each for each in program.names if each not in text] == [], text
    assert program.entry is None or first.entry == program.entry
    assert {field: getattr(first, field) for field in program.fields} == program.fields
    assert len(text) <= LONGEST
    assert not re.search(r"0x[0-9a-f]{6}|site-packages|\{\}", text)
    assert first.line.text
    rivals = [rule.id for rule in result.answering if rule.priority == result.answering[0].priority]
    assert rivals == [program.rule], "the order within one priority must not decide"
    if name not in RULE_IDS:
        assert snapshot_entry(name) in SNAPSHOT.read_text(encoding="utf-8"), REWRITE


def test_the_page_of_rules_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), REWRITE


@pytest.mark.parametrize("name", IN_PROCESS)
def test_watch_takes_nothing_away(name):
    """It may add an origin, and it has the operands that are otherwise gone."""
    bare, watched = outcome(name).findings[0], outcome(name, watched=True).findings[0]
    assert "gone" not in watched.cause
    assert watched.cause.startswith(bare.cause.split(". ")[0]) or "gone" in bare.cause


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_reaches_its_rules_and_gets_no_finding(name):
    assert outcome(name).findings == []
    assert set(getattr(PROGRAMS[name], "near", ())) - outcome(name).reached == set()


def test_every_rule_has_a_near_miss_of_its_own():
    covered = {rule for name in NEAR_MISSES for rule in getattr(PROGRAMS[name], "near", ())}
    assert covered == set(RULE_IDS)


@pytest.mark.parametrize(
    ("name", "lesson"),
    [
        ("rollout/unlike-steps", "collector_stacking"),
        ("partial_batches.last_batch_index", "last_batch"),
        ("api_drift.drift_run_checks", "collate_kwargs"),
        ("api_drift.drift_load", None),
        ("version/missing-name", None),
    ],
)
def test_a_finding_has_a_lesson_only_where_one_fits(name, lesson):
    assert outcome(name).findings[0].lesson == lesson


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_rule_reads_no_private_state_and_names_no_lesson(source):
    nodes = list(ast.walk(ast.parse(source.read_text(encoding="utf-8"))))
    used = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
    assert not used & {"state_of", "local"}
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
    private = {text for text in texts if re.fullmatch(r"_[a-z]\w+", str(text))}
    endings = {"_key", "_transpose", "_as", "_space"}
    assert private <= endings or source.name == "renames.py"
    lessons = {lesson.id for lesson in load_course(builtin_folder()).lessons}
    assert texts & lessons <= {"batch_dims", "recurrent_state"}  # the libraries' words too
