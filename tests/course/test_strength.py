from tdtutor.course.strength import Strength, strengths


def events(*rows):
    """Each row is "drill kind step"."""
    return [
        {"id": str(number), "event": "drill"}
        | dict(zip(("drill", "kind", "step"), row.split(), strict=True))
        for number, row in enumerate(rows)
    ]


def test_hints_and_failed_checks_lower_the_score_and_the_weakest_comes_first():
    found = strengths(events("a nan passed", "b axis hint", "b axis failed", "b axis passed"))
    assert list(found.values()) == [Strength("axis", 1, 1, 0, 0.65), Strength("nan", 1, 1, 1, 1.0)]
    assert [each.level for each in found.values()] == ["fair", "strong"]


def test_a_pass_after_reading_the_solution_is_a_miss():
    assert strengths(events("a nan solution", "a nan passed"))["nan"] == Strength("nan", 1, 0, 0, 0)


def test_the_drill_in_hand_does_not_give_its_kind_away_and_one_left_behind_is_missed():
    assert strengths(events("a nan failed")) == {}
    assert strengths(events("a nan failed", "b axis failed")) == {
        "nan": Strength("nan", 1, 0, 0, 0)
    }


def test_recent_drills_count_most():
    assert strengths(events("a nan solution", "b nan passed", "c nan passed"))["nan"].score == 0.75
    assert strengths(events("a nan passed", "b nan passed", "c nan solution"))["nan"].score == 0.5


def test_a_line_that_is_in_the_file_twice_counts_once():
    once = events("a nan hint", "a nan passed")
    assert strengths(once[:1] + once) == strengths(once)
