"""What a paste supports: the assertion to quote, the likeliest cause, and an empty size."""

import pytest
import torch
from support.failing import Kettle, paste_from
from support.provoking import PROVOKE
from torch import nn, zeros
from torch.utils.data import DataLoader
from torchrl.collectors import Collector

from tdtutor.pasted import explain, report, search

pytestmark = pytest.mark.filterwarnings("ignore")

# Put together from the texts in quoted.toml.
KERNEL = (
    "Indexing.cu:1289: indexSelectLargeIndex: block: [4,0,0], thread: [{},0,0] "
    "Assertion `srcIndex < srcSelectDimSize` failed.\n"
)
LATER_CALL = 'Traceback (most recent call last):\n  File "train.py", line 9, in main\n    step()\n'
DEVICE_ASSERT = f"{LATER_CALL}RuntimeError: CUDA error: device-side assert triggered\n"
CUBLAS = f"{LATER_CALL}RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED\n"


def last_line(call):
    return paste_from(call).splitlines()[-1]


def likeliest(paste):
    [found] = explain(paste)
    return [cause.rule.partition("/")[0] for cause in found.causes if cause.is_likely]


@pytest.mark.parametrize("error", [DEVICE_ASSERT, CUBLAS, ""])
def test_a_kernels_assertion_outranks_the_error_that_follows_from_it(error):
    assertions = "".join(map(KERNEL.format, range(200)))
    for paste in (assertions + error, error + assertions):
        [found] = explain(paste)
        assert found.id == "embedding-range" and found.facts == ()
        assert found.message == "Assertion `srcIndex < srcSelectDimSize` failed."


def test_an_assertion_that_is_not_listed_is_still_a_device_assert():
    [found] = explain(KERNEL.format(0).replace("srcIndex < srcSelectDimSize", "n > 0"))
    assert (found.id, found.message) == ("device-assert", "Assertion `n > 0` failed.")


def test_an_error_that_is_not_explained_is_named():
    unknown, warning = paste_from(lambda: int("x")), last_line(PROVOKE["target-broadcast"])
    known = [paste_from(PROVOKE[name]) for name in ("top-k", "repeat", "stack")]
    for paste, other in [
        (f"{warning}\n{unknown}", "ValueError: invalid literal"),
        (known[0] + unknown, "ValueError: invalid literal"),
        ("".join(known), "RuntimeError: stack expects"),
    ]:
        assert f"not explained: {other}" in report(explain(paste))
    assert "not explained" not in report(explain(known[0] * 2 + known[1]))


def test_a_device_assert_alone_singles_out_no_cause():
    assert likeliest(DEVICE_ASSERT) == []


def test_a_loaders_frames_cannot_tell_ragged_data_from_an_odd_sample():
    samples = [zeros(length) for length in (12, 17, 9, 30)]
    [found] = explain(paste_from(lambda: list(DataLoader(samples, batch_size=4))))
    ragged, odd, *_ = found.causes
    assert "ragged" in ragged.text and list(ragged.lessons) == list(odd.lessons) == ["odd_sample"]
    assert "Likeliest" not in report([found])


@pytest.mark.parametrize(
    ("words", "families"),
    [
        ("It fails only on the last batch.", ["last-batch"]),
        ("My dataset is not divisible by the batch size.", ["last-batch"]),
        ("loader = DataLoader(data, drop_last=True)", []),
        ("It fails in the last BatchNorm.", []),
        ("I also use a replay buffer.", []),
    ],
)
def test_a_mention_makes_no_cause_the_likeliest(words, families):
    assert likeliest(f"{words}\n{last_line(lambda: zeros(2) + zeros(3))}") == families


def test_a_policys_own_stack_is_not_blamed_on_the_collector():
    def policy(step):
        return torch.stack([zeros(2), zeros(3)])

    def collect():
        list(Collector(Kettle(), policy, frames_per_batch=2, trust_policy=True))

    assert likeliest(paste_from(collect)) == []


def test_the_call_decides_which_side_should_be_long():
    assert likeliest(paste_from(PROVOKE["long-expected"])) == ["raw"]
    assert likeliest(last_line(PROVOKE["long-expected"])) == []


@pytest.mark.parametrize(
    "call",
    [
        lambda: zeros(0, 3) + zeros(4, 3),
        lambda: zeros(0, 3)[0],
        lambda: zeros(0).view(2, 3),
        lambda: zeros(0).item(),
        lambda: torch.stack([zeros(0, 4), zeros(2, 4)]),
        lambda: torch.cat([zeros(2, 4), zeros(0, 4)], 1),
        lambda: nn.Linear(3, 2)(zeros(4, 0)),
        lambda: nn.Linear(3, 2)(zeros(0, 4)),
        lambda: nn.functional.cross_entropy(zeros(0, 3), zeros(4).long()),
        lambda: torch.tensor([[1], []]),
    ],
)
def test_a_size_of_zero_is_called_empty(call):
    assert likeliest(paste_from(call)) == ["empty"]
    assert "Empty: a size of 0" in report(explain(last_line(call)))


def test_it_says_where_there_is_no_lesson():
    assert "No lesson covers this message" in report(explain(last_line(PROVOKE["no-parameters"])))
    said = report(explain(last_line(PROVOKE["batch-norm-one-row"])))
    assert said.index("last_batch") < said.index("model.eval") < said.index("No lesson covers this")


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("reward not increasing", "not-learning"),
        ("My loss doesn't go down", "not-learning"),
        ("PPO agent isn’t learning", "not-learning"),
        ("accuracy stuck at 10%", "not-learning"),
        ("loss goes to NaN after 300 steps", "nan-loss"),
        ("{'loss': nan, 'epoch': 0.1}", "nan-loss"),
        ("logits change with padding", "batch-dependent"),
    ],
)
def test_a_symptom_finds_the_bugs_that_fit_unless_there_is_an_error(words, name):
    [found] = explain(words)
    assert found.id == search(words)[0].id == name and any(each.lessons for each in found.causes)
    assert explain(f"{words}\n{paste_from(lambda: int('x'))}") == []
