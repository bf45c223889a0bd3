import pytest

from tdtutor.course.manifest import load_course
from tdtutor.course.teaching import with_lesson
from tdtutor.errors import UserError
from tdtutor.records import Finding, LessonLink
from tdtutor.render.findings import Findings

MANIFEST = """format = 2
id = "ours"
title = "Ours"
paths = [{ title = "Short", lessons = ["outage"] }]

[[lessons]]
part = "Incidents"
id = "outage"
title = "The <b> outage"
minutes = 5
source = "Incident 42"
kind = "reproduced"
notebook = "the outage.ipynb"
rules = ["storage/*"]

[[lessons]]
id = "sequel"
title = "The sequel"
minutes = 5
source = "Incident 43"
kind = "reproduced"
"""


def linked(rule):
    return with_lesson(Finding("cause", "fix", rule=rule))


@pytest.fixture
def team_course(tmp_path, monkeypatch):
    (tmp_path / "course.toml").write_text(MANIFEST)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_teams_lesson_comes_before_the_built_in_one(team_course):
    finding = linked("storage/layout")
    assert (finding.lesson, finding.link.path) == ("outage", "the outage.ipynb")
    assert '<a href="the%20outage.ipynb">The &lt;b&gt; outage</a>' in Findings([finding]).html()


def test_other_rules_name_the_built_in_lesson_without_a_path(team_course):
    assert linked("last-batch/rows").link == LessonLink("The last batch is short")
    assert linked("unheard-of/rule").lesson is None


@pytest.mark.parametrize(
    ("rule", "lesson"),
    [
        ("axis/sub-envs-mix", "wrong_axis"),
        ("causal/reads-future", "label_shift"),
        ("diff/gradients", "method"),
        ("key/missing", "key_wiring"),
        ("last-batch/one-row", "silent_broadcast"),
        ("last-batch/short", "last_batch"),
        ("packing/documents-mix", "packing"),
        ("precision/half-overflow", "precision"),
        ("ranks/collective-timeout", "ranks"),
        ("shift/", "label_shift"),
    ],
)
def test_a_rule_links_to_the_lesson_that_names_it_or_else_its_family(team_course, rule, lesson):
    assert linked(rule).lesson == lesson


def test_a_broken_manifest_costs_no_finding(team_course):
    (team_course / "course.toml").write_text("format = ")
    assert linked("storage/layout").lesson == "replay_storage"


def test_a_part_runs_on_and_a_path_names_real_lessons(team_course):
    course = load_course(team_course)
    assert [lesson.part for lesson in course.lessons] == ["Incidents", "Incidents"]
    assert course.paths[0].lessons == ("outage",)
    (team_course / "course.toml").write_text(MANIFEST.replace('["outage"]', '["gone"]'))
    with pytest.raises(UserError, match="path 1, field `lessons` names 'gone'"):
        load_course(team_course)
