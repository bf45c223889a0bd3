import runpy
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from tensordict import TensorDict, lazy_stack
from torch.utils.data import DataLoader, TensorDataset

from tdtutor import check_batch, compare, follow, mark
from tdtutor.checks.follow.drawing import bug_beside_repair
from tdtutor.checks.follow.grids import value_text
from tdtutor.errors import UserError
from tdtutor.render.elements import elements_text
from tdtutor.trace import lines

IDIOMS = runpy.run_path(str(Path(__file__).with_name("idioms.py")))
GROUPS = [0, 0, 0, 1, 1, 1]


def words(picture):
    text = repr(picture) if hasattr(picture, "html") else elements_text(picture)
    return " ".join(text.split())


def gain(scores, reward):
    tried = scores.repeat(3)
    gain = reward - tried
    return gain.view(2, 3).mean(1)


def followed_gain():
    reward = torch.tensor([0.0, 1, 0, 1, 1, 0])
    return follow(gain, torch.tensor([0.2, 0.8]), reward, groups=GROUPS)


def unmasked(x, mask):
    kept = x.abs()
    return kept.sum(1) / mask.sum(1)


def masked(x, mask):
    kept = x.abs() * mask
    return kept.sum(1) / mask.sum(1)


def padded():
    x = torch.tensor([[1.0, 2, 3], [2, 9, 9]])
    return x, x < 9


def returns(reward):
    out, running = torch.empty_like(reward), 0
    for t in reversed(range(reward.shape[1])):
        running = reward[:, t] + running
        out[:, t] = running
    return out


@pytest.mark.parametrize("has_monitoring", [True, False])
def test_each_line_is_drawn_and_the_meeting_is_flagged(monkeypatch, has_monitoring):
    if not has_monitoring:
        if sys.gettrace():
            pytest.skip("a debugger or a coverage tool holds the trace function")
        monkeypatch.setattr(lines, "_monitoring", None)
    assert repr(followed_gain().picture).splitlines() == [
        "A = group 0, B = group 1",
        "scores [2]  A:0.2  B:0.8",
        "reward [6]  A:0  A:1  A:0  B:1  B:1  B:0",
        "tried = scores.repeat(3)",
        "  [6]  A:0.2  B:0.8  A:0.2  B:0.8  A:0.2  B:0.8",
        "gain = reward - tried  ◀ groups meet here",
        "  [6]  A:-0.2  AB:0.2  A:-0.2  B:0.2  AB:0.8  B:-0.8",
        "return gain.view(2, 3).mean(1)",
        "  [2]  AB:-0.07  AB:0.07",
    ]


def test_padding_is_told_from_what_it_reaches():
    x, mask = padded()
    bug, fix = (words(follow(f, x, mask, mask=mask).picture) for f in (unmasked, masked))
    assert "B:2 B~:9 B~:9" in bug and bug.endswith("padding gets in here [2] A:2 B+~:20")
    assert "B:2 B:0 B:0" in fix and fix.endswith("mask.sum(1) [2] A:2 B:2")


def test_a_python_number_is_drawn_as_itself_and_not_as_the_lines_last_tensor():
    def score(x):
        total = x.sum().item() + 5  # noqa: F841
        name = str(x.mean())
        return 0.25 if (x > 0).any() else name

    text = words(follow(score, torch.ones(2)).picture)
    assert text.endswith("+ 5 [] 7 return 0.25 if (x > 0).any() else name [] 0.25")


def test_a_later_write_changes_no_earlier_line():
    def twice(x):
        y = x * 2
        y.add_(1)
        return y

    assert "y = x * 2 [2] A:2 B:2 y.add_(1) y [2] A:3 B:3" in words(follow(twice, torch.ones(2)))


def test_a_loop_keeps_its_first_pass_its_last_and_the_one_at_fault():
    ends = torch.arange(7)[None] == 3
    picture = follow(returns, torch.ones(1, 7), ends=ends).picture.pictures[0][1]
    passes = {step.title: step.is_open for step in picture.steps if step.inner}
    assert passes == {"pass 1 of 7": False, "pass 4 of 7": True, "pass 7 of 7": False}
    assert "out [1, 7] . . . . . . B:1" in words(picture)  # nothing of what `empty` held


def test_a_constant_written_into_empty_memory_is_shown():
    def store(x):
        out = torch.empty(4)
        out[:2] = x
        out[2] = 0
        return out

    assert words(follow(store, torch.ones(2)).picture).endswith("0 . return out (as above)")


def test_a_loop_with_no_header_is_folded_too():
    def climb(x):
        while True:
            x = x + 1
            if x[0] == 50:
                return x

    text = words(follow(climb, torch.zeros(2)).picture)
    assert text.count("x = x + 1") == 2 and "pass 50 of 50" in text


def test_a_helper_is_folded_unless_it_holds_the_fault():
    def helper(x, dim):
        return x.softmax(dim)

    def outer(x, dim):
        return helper(x, dim) * 2

    for dim, is_open in ((1, False), (0, True)):
        picture = follow(partial(outer, dim=dim), torch.rand(3, 2)).picture.pictures[0][1]
        (fold,) = (step for step in picture.steps if step.inner)
        assert (fold.title, fold.is_open) == ("inside `helper`", is_open)


def test_a_statement_that_raised_and_was_caught_is_not_drawn():
    def retry(x):
        y = x + 1
        try:
            y = x @ x
        except RuntimeError:
            y = y * 2
        return y

    text = words(follow(retry, torch.zeros(3, 2)).picture)
    assert "x @ x" not in text and "y = y * 2" in text


def test_an_error_goes_on_with_the_operands_that_did_not_fit():
    def pick(log_prob, actions):
        with torch.no_grad():
            return log_prob[range(4), actions]

    with pytest.raises(IndexError, match="shape mismatch") as raised:
        follow(pick, torch.zeros(2, 2), torch.tensor([1, 0]))
    note = " ".join(raised.value.__notes__[0].split())
    assert note.endswith(
        "✗ raises IndexError log_prob [2, 2] A:0 A:0 B:0 B:0 "
        "range(4) [4] 0 1 2 3 actions [2] A:1 B:0"
    )


def test_the_odd_entry_is_kept_in_view():
    frames = [TensorDict(height=torch.zeros([1] * (at == 25))) for at in range(30)]
    with pytest.raises(RuntimeError) as raised:
        follow(lambda frames: torch.stack(frames), frames)
    note = raised.value.__notes__[0]
    assert '["height"] 30 entries (entry 25 is [1] among [], 12 shown)' in note and "!:0" in note


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_ragged_rows_stay_ragged_and_keep_their_owners():
    def nest(td):
        return torch.nested.as_nested_tensor(td.get("ids", as_list=True))

    td = lazy_stack([TensorDict(ids=torch.arange(size)) for size in (1, 3)])
    assert words(follow(nest, td).picture).endswith("2 entries A:0 B:0 B:1 B:2")


def test_a_large_batch_is_cut_to_the_pieces_at_fault():
    ends = torch.zeros(500, 40, dtype=torch.bool)
    ends[321, 30] = True
    followed = follow(returns, torch.ones(500, 40), ends=ends)
    text = words(followed.picture)
    assert "D = steps 0 to 30 of row 321, E = steps 31 to 39 of row 321" in text
    assert "(4 of 500 along dim 0, 12 of 40 along dim 1)" in text and "DE:10" in text
    assert len(followed.html().encode()) < 100_000


def test_a_large_batch_claims_only_the_pieces_that_are_known():
    def ends_only(x):
        return x[0] + x[-1]

    (_, picture), *_ = follow(ends_only, torch.ones(20)).picture.pictures
    (cell,) = picture.steps[-1].grids[0].rows[0]
    assert (cell.pieces, cell.may_have_more) == ((0, 19), True)
    (_, picture), *_ = follow(ends_only, torch.ones(9)).picture.pictures
    (cell,) = picture.steps[-1].grids[0].rows[0]
    assert (cell.pieces, cell.may_have_more) == ((0, 8), False)


def test_a_long_function_stays_small_and_keeps_its_flag(tmp_path):
    body = "".join(f"    x{n + 1} = x{n}.roll({int(n == 150)}, 0) + x{n}\n" for n in range(200))
    (path := tmp_path / "long.py").write_text(f"def long(x0):\n{body}    return x200\n")
    followed = follow(runpy.run_path(str(path))["long"], torch.rand(12, 8))
    assert len(followed.html().encode()) < 100_000
    assert "x150.roll(1, 0) + x150 ◀ rows meet here" in words(followed)
    assert "lines left out" in words(followed)


def test_two_marks_of_the_same_rows_are_one_batch():
    def step():
        reward = mark(torch.ones(2, 3), ends=torch.eye(2, 3))
        bonus = mark(torch.ones(2))
        return reward + bonus.flip(0)[:, None]

    assert follow(step).findings


@pytest.mark.parametrize("name", [name for name in IDIOMS if name[:6] in ("sound_", "leaks_")])
def test_a_line_is_flagged_just_when_there_is_a_finding(name):
    torch.manual_seed(0)
    followed = follow(IDIOMS[name])
    assert ("◀" in repr(followed.picture)) == bool(followed.findings), followed
    assert "<td" in followed.html() and len(followed.html().encode()) < 100_000


def test_names_stay_text():
    html = follow(lambda d: d["<i>"] * 2, {"<i>": torch.ones(2)}, groups=["<u>", "b"]).html()
    assert "<i>" not in html and "<u>" not in html and "&lt;u&gt;" in html


def test_the_last_bits_change_no_text():
    for value in (0.125, 0.375, 0.0, 1.0, 2.5e-3, 99.95, 100.0):
        assert len({value_text(value * (1 + noise) + noise) for noise in (-1e-7, 0, 1e-7)}) == 1


def pooling(pool):
    x, mask = padded()
    mark(x, mask=mask)
    return pool(x, mask)


@pytest.mark.parametrize(
    ("option", "status", "is_drawn"),
    [({}, "ok", True), ({"follow": False}, "ok", False), ({"follow": "strict"}, "wrong", True)],
)
def test_a_leak_counts_in_compare_only_on_request(option, status, is_drawn):
    comparison = compare(pooling, {"buggy": unmasked, "fixed": masked}, **option)
    buggy = comparison.outcome("buggy")
    assert (buggy.status, comparison.outcome("fixed").status) == (status, "ok")
    assert ("tdtutor-elements" in comparison.html()) == is_drawn
    assert not is_drawn or ("◀" in words(buggy.elements)) == (status == "wrong")


def test_compare_draws_nothing_unasked_and_follow_can_still_be_a_knob():
    def driver(pool, follow):
        return pool(*next(iter(DataLoader(TensorDataset(*padded()), batch_size=follow))))

    assert (
        compare(driver, {"buggy": unmasked}, follow=[2]).outcome("buggy", follow=2).elements is None
    )
    with pytest.raises(UserError, match="True, False or"):
        compare(pooling, {"buggy": unmasked}, follow="yes")


def test_the_keyword_draws_a_broadcast_inside_the_line_that_uses_the_variant():
    def column(x):
        return x[:, None]

    def loss_of(pick, x, weights):
        return (weights * pick(x)).mean()

    def driver(pick):
        *_, last = DataLoader(TensorDataset(torch.ones(6), torch.ones(6)), batch_size=4)
        loss = loss_of(pick, *last)
        assert loss == 0, f"{loss}"

    text = words(compare(driver, {"column": column}, follow=True).outcome("column").elements)
    assert "◀ rows meet here [2, 2] A:1 AB:1 AB:1 B:1" in text
    assert "[4]" not in text and "assert" not in text


def test_a_lesson_can_give_each_element_an_owner():
    def driver(read):
        fuel = torch.tensor([[9, 10], [9, 8]])
        mark(fuel.view(-1), groups=["trip 1", "trip 2", "trip 3", "trip 3"])
        read(fuel)

    text = words(compare(driver, {"first": lambda fuel: fuel[0]}).outcome("first").elements)
    assert text.startswith("A = trip 1, B = trip 2, C = trip 3 fuel [2, 2] A:9 B:10 C:9 C:8")
    assert "[4]" not in words(follow(partial(driver, len)).picture)


def test_a_driver_that_returns_check_batch_draws_the_whole_batch_in_colour():
    def across(x):
        return x.cumsum(0)

    def driver(function):
        return check_batch(function, mark(torch.arange(3.0)))

    text = words(compare(driver, {"across": across}).outcome("across").elements)
    assert text.count("cumsum") == 1 and text.endswith("[3] A:0 AB:1 ABC:3")


def test_a_bug_is_drawn_beside_its_repair():
    x, mask = padded()
    beside = bug_beside_repair(unmasked, masked, {"x": x, "mask": mask}, mask=mask)
    before, after = words(beside).split("Repaired")
    assert "padding gets in here" in before and "◀" not in after
    assert bug_beside_repair(masked, masked, {"x": x, "mask": mask}) is None
