"""Which differences from a stored display are more than tdtutor's wording."""

import pytest
import torch
from tensordict import TensorDict

from tdtutor import compare, show, watch
from tdtutor.authoring.wording import note_displays, paired, read_displays
from tdtutor.render.view import View


@pytest.fixture
def changes(tmp_path, monkeypatch):
    for name in ("__str__", "_repr_mimebundle_"):
        monkeypatch.setattr(View, name, getattr(View, name))  # to be put back
    note_displays(str(tmp_path / "log"))

    def between(stored, view):
        fresh = f"Printed: {view}\n"
        [(display, text)] = paired(f"Printed: {stored}\n", fresh, read_displays(tmp_path / "log"))
        return [subject for subject, _, _ in display.changes_from(text)]

    return between


def comparison(second, rows=(1, 2)):
    variants = {"first": lambda rows: rows, "second": second}
    return compare(lambda variant, rows: variant(rows), variants, rows=rows)


def refuse(rows):
    raise AssertionError(rows)


@pytest.mark.parametrize(
    ("was", "now"),
    [
        (lambda rows: "left", lambda rows: "left and right"),
        (lambda rows: rows, refuse),
        (lambda rows: rows, lambda rows: None),
        (lambda rows: print(1), lambda rows: print(2)),
        (lambda rows: show(torch.ones(rows)), lambda rows: show(torch.ones(rows, 1))),
        (lambda rows: TensorDict(x=torch.ones(2)), lambda rows: TensorDict(x=torch.zeros(2))),
    ],
    ids=["result", "status", "no result", "print", "picture", "tensordict"],
)
def test_a_changed_state_is_named(changes, was, now):
    stored = repr(comparison(was))
    assert changes(f"An older heading\n\n{stored}", comparison(was)) == []
    subjects = changes(stored, comparison(now))
    assert len(subjects) == 2 and "second at rows=2" in subjects[1]


@pytest.mark.parametrize("variants", [{"only": 1}, {"one": 1, "other": 2}])
def test_a_comparison_with_no_knobs(changes, variants):
    assert changes(repr(compare(abs, variants)), compare(abs, variants)) == []
    assert changes(repr(compare(refuse, variants)), compare(abs, variants)) == list(variants)


def test_a_state_that_is_new_or_gone(changes):
    stored = repr(comparison(abs))
    assert len(changes(stored, comparison(abs, rows=[1, 3]))) == 4


def test_a_drawing_is_compared_by_its_shapes(changes):
    stored = repr(show({"x": torch.ones(2, 3)}))
    assert changes(f"{stored}\nAn older footer", show({"x": torch.ones(2, 3)})) == []
    assert changes(stored, show({"x": torch.ones(3, 2)})) == ["its shapes"]


def test_a_finding_that_has_vanished(changes):
    def watched(shape):
        with watch() as result:
            ((torch.rand(4) - torch.rand(shape)) ** 2).mean()
        return result

    assert changes(repr(watched((4, 1))), watched((4,))) == ["its finding"]
