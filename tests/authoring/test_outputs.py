"""Which differences from a stored output are more than tdtutor's wording."""

import json
from dataclasses import dataclass, replace

import pytest
import torch
from tensordict import TensorDict

from tdtutor import check_batch, compare, diagnose, predict, show
from tdtutor.authoring.outputs import Difference, difference
from tdtutor.lesson.widgets import WIDGET_VIEW
from tdtutor.records import Finding
from tdtutor.render.facts import FACTS_MIME
from tdtutor.render.findings import Findings
from tdtutor.render.view import View


def output(view, **forms):
    data = json.loads(json.dumps(view._repr_mimebundle_()))
    data.pop(WIDGET_VIEW, None)
    return {"data": data | {f"text/{name}": form for name, form in forms.items()}}


def between(old, new):
    return difference([old], [new], lambda a, b: a == b)


def changed(was, now):
    return [change.partition(":\n")[0] for change in between(output(was), output(now)).changes]


def comparison(second, rows=(1, 2)):
    variants = {"first": 0, "second": 1}
    return compare(lambda variant, rows: second(rows) if variant else rows, variants, rows=rows)


@dataclass(repr=False)
class Undeclared(View):
    drawn: str

    def __repr__(self):
        return "A picture"

    def html(self):
        return self.drawn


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
        (lambda rows: Findings(nothing="No leak"), lambda rows: Findings(nothing="Not judged")),
        (lambda rows: Undeclared("red"), lambda rows: Undeclared("blue")),
        (lambda rows: print("x" * 2500, 1), lambda rows: print("x" * 2500, 2)),
    ],
    ids=["result", "status", "none", "print", "picture", "tensordict", "tool", "view", "long"],
)
def test_a_changed_state_is_named(was, now):
    older = output(comparison(was), plain="An older text", html="<p>An older layout</p>")
    assert between(older, output(comparison(was))) == Difference()
    assert changed(comparison(was), comparison(now)) == ["`second` at rows=1", "`second` at rows=2"]


def test_a_state_that_is_new_or_gone():
    names = changed(comparison(abs), comparison(abs, rows=[1, 3]))
    assert {"knobs", "`first` at rows=2", "`first` at rows=3"} <= set(names)


def test_a_display_that_declares_nothing_is_compared_whole():
    assert FACTS_MIME not in output(Undeclared("red"))["data"]
    assert changed(Undeclared("red"), Undeclared("blue"))


def test_a_subclass_that_draws_more_does_not_inherit_the_facts():
    def findings(drawn):
        return type("Drawn", (Findings,), {"html": lambda self: drawn})()

    assert changed(findings("red"), findings("blue"))


def test_a_findings_sentences_are_wording_and_the_rest_is_not():
    finding = Finding("`x` is [4, 1], at 0.5.", "Squeeze it.", rule="a/b", key="x")
    reworded = replace(finding, cause="At 0.5, [4, 1] is the shape of `x`.", fix="Drop the dim.")
    assert not changed(Findings([finding]), Findings([reworded]))
    causes = ["`x` is [1, 4], at 0.5.", "`y` is [4, 1], at 0.5.", "`x` is [4, 1], at -0.5."]
    for change in [{"rule": "a/c"}, {"key": "y"}, *({"cause": cause} for cause in causes)]:
        assert changed(Findings([finding]), Findings([replace(finding, **change)])) == ["finding 1"]
    assert "findings" in changed(Findings([finding]), Findings())


def test_the_tools_results_have_facts():
    def crash(size):
        with pytest.raises(RuntimeError) as raised:
            torch.ones(3) + torch.ones(size)
        return diagnose(raised.value)

    rows = torch.rand(4, 3)
    assert changed(crash(4), crash(5))
    assert changed(check_batch(torch.relu, rows), check_batch(lambda x: x - x.mean(0), rows))
    assert changed(show({"x": rows}), show({"y": rows})) == ["rows"]
    assert changed(predict("?", ["a", "b"], "a"), predict("?", ["a", "b"], "b")) == ["answer"]


def test_an_output_stored_without_facts_passes_only_if_it_reads_the_same():
    fresh, older = output(show(torch.ones(2))), output(show(torch.ones(2)))
    del older["data"][FACTS_MIME]
    assert between(older, fresh) == Difference()
    assert between(fresh, older).changes
    older["data"]["text/plain"] = "[2] of float32"
    assert "was: [2] of float32" in between(older, fresh).doubts[0]
