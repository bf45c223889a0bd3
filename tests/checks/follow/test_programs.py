"""Whole programs with a leak, their repairs, and programs that mix on purpose. Model-written."""

import json
import runpy
from pathlib import Path

import pytest

from tdtutor import watch

CASES = Path(__file__).parent / "cases"
PROGRAMS = json.loads((CASES / "mixing.json").read_text())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", PROGRAMS, ids=lambda case: case["id"])
def test_the_faulty_line_is_listed_and_the_repair_is_left_alone(case, tmp_path):
    def watched(source):
        (tmp_path / "program.py").write_text(source)
        with watch(follow=True) as found:
            runpy.run_path(str(tmp_path / "program.py"))
        return found

    source = (CASES / "mixing" / f"{case['id']}.py").read_text()
    if case["law"] != "sound":
        first = watched(source).findings[0]
        lines = list(
            dict.fromkeys(each.number for each in (first.origin, first.line, *first.trail))
        )
        assert set(lines[:4]) & set(case["faulty_lines"]), first
    for old, new in case["repair"]:
        source = source.replace(old, new)
    repaired = watched(source)
    assert not repaired.findings, repaired
    assert not [note for note in repaired.notes if note.startswith("Not followed")]
