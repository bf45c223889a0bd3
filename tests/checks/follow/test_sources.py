"""Where batches come from, how long they are followed, and what is said of the rest."""

import gc
import sys
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.programs import TDTUTOR, outcome
from tensordict import TensorDict
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from tdtutor import follow, mark, watch
from tdtutor.errors import UserError
from tdtutor.trace.elements import labels
from tdtutor.trace.elements.follower import Follower

LEAKY = """\
import torch
from torchrl.data import LazyTensorStorage, ReplayBuffer
def test_leak():
    buffer = ReplayBuffer(storage=LazyTensorStorage(9), batch_size=4)
    buffer.extend(torch.rand(9, 3))
    torch.nn.Linear(3, 2)(buffer.sample()).softmax(0)[:, 0].log().mean().backward()
"""


def train(x, dim=1):
    nn.Linear(x.shape[-1], 3)(x).softmax(dim)[..., 0].mean().backward()


def gaps(found):
    return [note for note in found.notes if note.startswith("Not followed")]


def test_mark_does_nothing_outside_a_block():
    x = torch.rand(3, 2)
    assert mark(x, 1, mask="anything") is x
    with watch() as found:
        train(mark(x), 0)
    assert not found.findings


def test_only_the_first_batches_are_followed_and_then_let_go():
    with watch(follow=True) as found:
        for x in DataLoader(torch.rand(40, 2), batch_size=4):
            train(x)
        assert not Follower.active()[0].shadows
    assert "Followed 3 of 10 batches from a `DataLoader`." in found.notes


def test_it_keeps_no_tensor_and_leaves_no_patch():
    before = vars(torch.utils.data.dataloader._BaseDataLoaderIter)["__next__"]
    with watch(follow=True) as found:
        x = mark(torch.rand(4, 2))
        storage = weakref.ref(x.untyped_storage())
        train(x, 0)
        del x
        gc.collect()
        assert storage() is None
    assert found.findings
    assert vars(torch.utils.data.dataloader._BaseDataLoaderIter)["__next__"] is before


def test_two_marks_of_the_same_rows_are_one_batch():
    with watch(follow=True) as found:
        x = mark(torch.rand(4))
        y = mark(torch.rand(4))
        print((x - y.flip(0)).sum().item())
    assert found.findings[0].rule == "axis/rows-moved"


def test_a_collate_fn_may_put_time_first_and_is_not_guessed_at():
    rows = [torch.rand(length, 2) for length in (5, 3, 2, 5, 4, 1)]
    for collate, said in ((pad_sequence, 0), (torch.cat, 1)):
        with watch(follow=True) as found:
            for x in DataLoader(rows, batch_size=3, collate_fn=collate):
                nn.GRU(2, 2)(x)[0].mean().backward()
        assert not found.findings
        assert sum("are not clear" in note for note in found.notes) == said


def test_a_leak_is_kept_through_a_replay_buffer():
    from torchrl.data import LazyTensorStorage, ReplayBuffer

    buffer = ReplayBuffer(storage=LazyTensorStorage(12), batch_size=6)
    with watch(follow=True) as found:
        reward = mark(torch.rand(12), ends=torch.arange(12) % 3 == 2)
        buffer.extend(TensorDict(returns=reward.flip(0).cumsum(0).flip(0), batch_size=[12]))
        (buffer.sample()["returns"] * nn.Parameter(torch.ones(()))).mean().backward()
    assert found.findings[0].rule == "episode/crosses-end"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("detour", "words"),
    [
        (lambda x: torch.from_numpy(np.cumsum(x.numpy(), 0)), "`numpy` takes the data out"),
        (lambda x: torch.tensor(x.tolist()), "`tolist` takes the data out"),
        (lambda x: torch.jit.script(nn.Linear(2, 2))(x), "compiled code"),
        (lambda x: torch.linalg.eigvals(x[:2]).real[None], "`linalg_eig"),
    ],
)
def test_lost_labels_are_noted_with_their_line_and_are_no_all_clear(detour, words):
    with watch(follow=True) as found:
        x = mark(torch.rand(4, 2))
        train(detour(x) + x[:1].sum() * 0)
    assert any(words in note and "test_sources.py, line" in note for note in gaps(found)), found
    assert "Leaks between pieces are not judged" in repr(found)
    assert not follow(detour, torch.rand(4, 2)).judged


def test_a_run_with_no_batch_says_how_to_mark_one():
    with watch(follow=True) as found:
        train(torch.rand(4, 2), 0)
    assert "tdtutor.mark" in gaps(found)[0]


def test_a_tensor_past_the_limit_is_skipped_with_a_note(monkeypatch):
    monkeypatch.setattr(labels, "MOST_CELLS", 50)
    found = follow(lambda x: (x.flatten() * 2).sum(), torch.rand(20, 5))
    assert not found.judged
    assert "needs more than 50 labels" in found.notes[0]


def test_rows_that_share_their_memory_are_not_followed():
    states = torch.rand(6, 2)
    found = follow(F.mse_loss, states[:-1], states[1:])
    assert (found.findings, found.judged) == ([], False)
    assert "mark clones" in found.notes[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mask": torch.ones(3, 4)}, "pass `batch_axis=1`"),
        ({"ends": torch.full((4, 3), 2)}, "other than 0 and 1"),
        ({"groups": [0, 1]}, "one label for each of the 4 rows"),
        ({"causal": True, "time_axis": 2}, "needs a tensor with steps on dim 2"),
    ],
)
def test_a_wrong_description_is_refused(options, words):
    with pytest.raises(UserError, match=words), watch(follow=True):
        mark(torch.rand(4, 3), **options)


def test_the_flags_of_run_and_pytest(tmp_path):
    """TorchRL is imported after the block has begun."""
    (tmp_path / "test_job.py").write_text(LEAKY + "if __name__ == '__main__':\n    test_leak()\n")
    _, output, errors = outcome([*TDTUTOR, "run", "--follow", "test_job.py"], tmp_path)
    assert "Row 0 and row 3 meet in `softmax`" in output + errors
    code, output, _ = outcome([sys.executable, "-m", "pytest", "--tdtutor-follow"], tmp_path)
    assert code == 1 and "Row 0 and row 3 meet in `softmax`" in output


def test_evaluation_is_followed_though_it_shares_a_helper_with_training():
    def batch():
        return mark(torch.rand(4, 2))

    with watch(follow=True) as found:
        for _ in range(9):
            train(batch())
        print(batch().softmax(0)[0, 0].item())
    assert found.findings


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_metric_that_is_read_after_the_block_still_counts(is_masked):
    mask = torch.arange(5) < torch.tensor([[5], [2], [3]])
    with watch(follow=True) as found:
        train(mark(torch.rand(4, 2)))
        x, tokens = mark(torch.rand(3, 5), mask=mask), torch.randint(9, (3, 5))
        mark(tokens, mask=mask)
        kept = (x * mask if is_masked else x).sum(), tokens.max(), x.softmax(0)
    assert kept[0] > 0
    assert [each.rule for each in found.findings] == ([] if is_masked else ["padding/leaks"])


@pytest.mark.parametrize("is_printed", [False, True])
def test_a_leak_in_a_kept_tensor_is_no_all_clear(is_printed):
    mask = torch.arange(5) < torch.tensor([[5], [2], [3]])
    with watch(follow=True) as found:
        train(mark(torch.rand(4, 2)))
        means = mark(torch.rand(3, 5), mask=mask).mean(1)
        if is_printed:
            print(means)
    assert [each.rule for each in found.findings] == ["padding/leaks"] * is_printed
    assert ("not judged" in repr(found)) != is_printed


def summed_in_place(losses, mask):
    total = torch.zeros(3)
    total += losses.detach().sum(1)
    return total


def compared_too(losses, mask):
    means = losses.detach().mean(1)
    torch.gt(means, 0)
    return means


KEPT = {
    "a mean over the padding": (lambda losses, mask: losses.mean(1).detach(), False),
    "a copy of one": (lambda losses, mask: losses.mean(1).detach().clone(), False),
    "a running total": (summed_in_place, False),
    "a masked mean": (lambda losses, mask: (losses * mask).sum(1) / mask.sum(1), True),
    "the losses before their mask": (lambda losses, mask: losses, True),
    "a second result": (lambda losses, mask: torch.std_mean(losses.detach(), 1)[1], False),
    "one that is also compared": (compared_too, False),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_metric_that_is_kept_beside_a_sound_training_step(name):
    metric, is_sound = KEPT[name]
    mask = torch.arange(5) < torch.tensor([[5], [2], [3]])
    with watch(follow=True) as found:
        losses = nn.Linear(2, 1)(mark(torch.rand(3, 5, 2), mask=mask)).squeeze(-1) ** 2
        _kept = metric(losses, mask)
        losses[mask].mean().backward()
    assert not found.findings and ("not judged" not in repr(found)) == is_sound


def test_a_kept_leak_that_a_mask_removed_before_the_loss_is_judged():
    ends = torch.tensor([[False, True, False, False, True]] * 3)
    with watch(follow=True) as found:
        values = nn.Linear(2, 1)(mark(torch.rand(3, 5, 2), ends=ends)).squeeze(-1)
        differences = values[:, 1:] - values[:, :-1]
        (differences * ~ends[:, :-1]).sum().backward()
    assert not found.findings and "not judged" not in repr(found)


def test_a_token_that_is_picked_from_the_padding():
    ids = torch.tensor([[4, 2, 5], [0, 0, 5]])
    last = follow(lambda ids: ids[range(2), (ids != 0).sum(1) - 1], ids, mask=ids != 0)
    assert last.findings[0].rule == "padding/leaks"


def test_a_list_of_scalars_with_an_odd_one_is_a_list_of_rows():
    rewards = [torch.tensor(1.0), torch.tensor([2.0]), torch.tensor(3.0)]
    assert follow(lambda each: torch.hstack(each), rewards).pieces.rows == 3
