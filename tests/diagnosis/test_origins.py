"""Each program marks its faulty line, which must be the origin of the first finding."""

import ast
import inspect
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchrl.data import OneHot
from torchrl.envs import GymEnv
from torchrl.modules import ProbabilisticActor, QValueModule, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from tdtutor import diagnose, watch
from tdtutor.diagnosis.origins.evidence import Evidence
from tdtutor.render.findings import Findings, short_lines

pytestmark = pytest.mark.filterwarnings("ignore")
PROGRAMS = {}


def expects(words):
    return lambda program: PROGRAMS.setdefault(program.__name__, (program, words))


def first_finding(program):
    torch.manual_seed(0)
    try:
        with watch(values=True):
            program()
    except Exception as error:
        result = diagnose(error)
    assert result.errors == []
    return next(iter(result.findings), None)


@expects("which has the expected size 16")
def reduction_over_the_batch():
    best = nn.Linear(5, 3)(torch.randn(16, 5)).amax(0)  # FAULT
    return torch.randn(16) + 0.9 * best


@expects("[4, 9] into [4, 7]")
def slice_before_a_flattening():
    tokens = torch.randint(20, (4, 9))
    logits = nn.Embedding(20, 20)(tokens)[:, :8]
    labels = tokens[:, 2:]  # FAULT
    return F.cross_entropy(logits.reshape(-1, 20), labels.reshape(-1))


@expects("the other way round")
def permutation_of_equal_sizes():
    frames = torch.rand(5, 8, 8, 3).permute(0, 2, 1, 3)  # FAULT
    return nn.Conv2d(3, 4, 3)(frames / 255)


@expects("is given float32")
def array_of_actions_in_floats():
    actions = np.zeros((8, 1), np.float32)  # FAULT
    picked = torch.as_tensor(actions)
    return torch.rand(8, 3).gather(1, picked)


@expects("[5, 1, 7]")
def mask_without_an_axis_for_the_heads():
    real = torch.ones(5, 7, dtype=torch.bool)
    mask = real[:, None]  # FAULT
    return torch.rand(5, 3, 7, 7).masked_fill(~mask, 0)


@expects("the `Linear` is built here")
def layer_sized_by_the_rows():
    observations = torch.rand(3, 4)
    layer = nn.Linear(observations.shape[0], 2)  # FAULT
    return layer(observations)


@expects("come from `pad_sequence`")
def padding_id_past_the_vocabulary():
    embed, rows = nn.Embedding(10, 4), [torch.tensor([1, 2]), torch.tensor([4])]
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=10)  # FAULT
    return embed(tokens)


@expects("pairing each row with every row")
def growth_inside_a_tensordict():
    log = TensorDict(gain=torch.rand(4), baseline=torch.rand(4, 1), batch_size=[4])
    log["edge"] = log["gain"] - log["baseline"]  # FAULT
    both = torch.stack([log, log]).reshape(-1)
    return both["edge"] * torch.ones(8)


@expects("float64 starts")
def conversion_that_ran_last():
    brain, reading = nn.Linear(3, 2), torch.from_numpy(np.ones(3)).float()
    for _ in range(2):
        brain(reading)
        reading = torch.from_numpy(np.ones(3))  # FAULT


@expects("the expected 9")
def labels_cut_in_a_collator():
    def pack(texts):
        tokens = torch.stack(texts)
        return tokens, tokens[:, 1:]  # FAULT

    for tokens, labels in DataLoader(list(torch.randint(20, (4, 9))), 4, collate_fn=pack):
        F.cross_entropy(nn.Embedding(20, 20)(tokens).flatten(0, 1), labels.reshape(-1))


@expects("3 of the usual 4 rows")
def state_of_a_fixed_size():
    rnn = nn.GRU(2, 6, batch_first=True)
    for windows in DataLoader(torch.rand(11, 5, 2), batch_size=4):
        state = torch.zeros(1, 4, 6)  # FAULT
        rnn(windows, state)


@expects("the `Linear` is built here")
def layer_of_the_wrong_width():
    head = nn.Linear(7, 2)  # FAULT
    return head(torch.randn(3, 6))


@expects("without dim 2 it would fit")
def gather_that_keeps_its_axis():
    chosen = torch.rand(6, 5, 9).gather(2, torch.zeros(6, 5, 1, dtype=torch.long))  # FAULT
    return chosen * torch.ones(6, 5)


@expects("reached the parameters")
def nan_that_shows_a_step_later():
    table = nn.Parameter(torch.zeros(2, 5))
    for _ in range(2):
        picks = torch.multinomial(table.softmax(-1), 3, replacement=True)
        score = torch.ones(2, 3)
        edge = (score - score.mean(1, keepdim=True)) / score.std(1, keepdim=True)  # FAULT
        (edge * table.gather(1, picks)).mean().backward()
        torch.optim.SGD([table], lr=0.1).step()


@expects("gradient of `sqrt`")
def nan_from_a_gradient():
    table = nn.Parameter(torch.zeros(4))
    for _ in range(2):
        torch.multinomial(table.softmax(0), 1)
        length = table.pow(2).sum().sqrt()  # FAULT
        length.backward()
        torch.optim.SGD([table], lr=0.1).step()


@expects("carried into the next iteration")
def state_that_keeps_its_graph():
    cell, carry = nn.GRU(3, 5), torch.zeros(1, 4, 5)
    for window in torch.randn(6, 4, 3).split(3):
        states, last = cell(window, carry)
        carry = last  # FAULT
        states.square().mean().backward()


@expects("carried into the next iteration")
def total_that_is_never_reset():
    net, total = nn.Linear(3, 1), 0
    for _ in range(2):
        loss = net(torch.rand(4, 3)).pow(2).mean()
        total = total + loss  # FAULT
        total.backward()


@expects("has already used")
def features_made_once():
    features = nn.Linear(3, 3)(torch.rand(4, 3)).tanh()  # FAULT
    head = nn.Linear(3, 1)
    for _ in range(2):
        head(features).sum().backward()


@expects("has already used")
def advantage_that_is_not_detached():
    critic, actor, seen = nn.Linear(3, 1), nn.Linear(3, 1), torch.rand(4, 3)
    value = critic(seen)
    advantage = torch.rand(4, 1) - value  # FAULT
    actor_loss = (actor(seen) * advantage).mean()
    value.pow(2).mean().backward()
    actor_loss.backward()


@expects("written to it in place")
def output_changed_in_place():
    count, hidden = torch.zeros(4, 2), nn.Linear(3, 5)(torch.rand(4, 3)).sigmoid()
    hidden[:, 0] = 0  # FAULT
    count += 1
    hidden.sum().backward()


@expects("optimizer step")
def step_between_two_backwards():
    net = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    output = net(torch.rand(5, 3))
    output[:, 0].sum().backward(retain_graph=True)
    torch.optim.SGD(net.parameters(), lr=0.1).step()  # FAULT
    output[:, 1].sum().backward()


@expects("No gradient")
def loss_of_an_argmax():
    guesses = nn.Linear(3, 4)(torch.rand(5, 3)).argmax(1)  # FAULT
    guesses.float().mean().backward()


@expects("removed or renamed")
def key_dropped_earlier():
    data = TensorDict(reward=torch.rand(3), seen=torch.rand(3), batch_size=[3])
    data = data.exclude("reward")  # FAULT
    return data["reward"]


@expects("along dim 1 it would give")
def codes_joined_along_the_rows():
    joint = torch.cat([torch.rand(6, 5), torch.rand(6, 5)])  # FAULT
    return nn.Linear(10, 2)(joint.relu())


@expects("the expected 3 is on dim 1")
def padding_left_time_major():
    tokens = nn.utils.rnn.pad_sequence([torch.ones(n) for n in (5, 7, 2)])  # FAULT
    scores = tokens @ torch.rand(3, 4)
    return F.cross_entropy(scores, torch.tensor([0, 1, 2]))


@expects("one of 2 parts")
def one_direction_of_two():
    _, state = nn.GRU(3, 7, bidirectional=True)(torch.rand(9, 5, 3))
    summary = state[-1]  # FAULT
    return nn.Linear(14, 2)(summary.tanh())


@expects("without `batch_first`")
def attention_built_time_major():
    attend = nn.MultiheadAttention(8, 2)  # FAULT
    tokens = torch.rand(4, 6, 8)
    attend(tokens, tokens, tokens, key_padding_mask=tokens[..., 0] > 0.9)


@expects("which has the expected size 3")
def best_action_counted_along_the_quantiles():
    quantiles = torch.arange(11.0).repeat(6, 3, 1)
    worth = quantiles.mean(1)  # FAULT
    best = worth.argmax(1)
    return quantiles.gather(1, best.view(-1, 1, 1))


@expects("4 of the usual 8 rows")
def reshape_to_a_constant_batch():
    layer = nn.Linear(6, 2)
    for tiles in DataLoader(torch.rand(20, 2, 3), batch_size=8):
        flat = tiles.reshape(8, -1)  # FAULT
        layer(flat)


@expects("the loader is built")
def batch_norm_on_a_last_row():
    loader = DataLoader(torch.rand(9, 3), batch_size=4)  # FAULT
    norm = nn.BatchNorm1d(3)
    for rows in loader:
        norm(rows)


@expects("at other times it gave [2, 4]")
def sample_with_no_boxes():
    for corners in ([[0.0] * 4] * 2, []):
        boxes = torch.tensor(corners)  # FAULT
        torch.cdist(torch.rand(6, 4), boxes / 8)


@expects("pairing each row with every row")
def growth_that_shows_in_numpy():
    errors = torch.rand(8, 1) - torch.rand(8)  # FAULT
    priorities = np.ones(20)
    priorities[np.arange(8)] = errors.abs().numpy()


@expects("already holds NaN")
def nan_made_in_numpy():
    table = np.ones((4, 3))
    scaled = (table - table.mean(0)) / table.std(0)  # FAULT
    chances = torch.tensor(scaled).sigmoid()
    F.binary_cross_entropy(chances, torch.ones_like(chances))


@expects("the values come from `sub`")
def negative_scale():
    scale = torch.rand(3) - 2  # FAULT
    torch.distributions.Normal(torch.zeros(3), scale[:2, None], validate_args=True)


@expects("has already used")
def two_losses_through_one_helper():
    def descend(loss):
        loss.backward()

    log_prob = nn.Linear(3, 1)(torch.rand(4, 3)).tanh()
    actor_loss = log_prob.mean()
    alpha_loss = (torch.zeros((), requires_grad=True) * log_prob).mean()  # FAULT
    descend(actor_loss)
    descend(alpha_loss)


@expects("needs a tensor there")
def pair_that_helpers_hand_on():
    def lowest(votes):
        return votes.min(dim=0)  # FAULT

    worth = lowest(torch.rand(3, 8))
    return worth - torch.rand(8)


@expects("into [4, 15]")
def branch_trimmed_too_far():
    signal = torch.rand(4, 17)[:, :-1]
    branch = F.pad(signal, (2, 0))[:, :-3]  # FAULT
    return signal + branch


@expects("float32 starts")
def ids_of_an_empty_list():
    none = torch.tensor([])  # FAULT
    ids = torch.cat([torch.tensor([1, 2]), none])
    return nn.EmbeddingBag(4, 3)(ids, torch.tensor([0, 2]))


@expects("before that, the size was the expected 9")
def cut_whose_size_equals_the_batch_size():
    later = torch.rand(8, 9)[:, 1:]  # FAULT
    return torch.zeros(8, 9) + later


@expects("numpy's default is float64")
def array_with_no_dtype():
    table = np.zeros((4, 3))  # FAULT
    extra = np.ones((4, 3), np.float32)  # not float64
    nn.Linear(3, 2)(torch.as_tensor(table + extra))


@expects("the other way round")
def unsqueeze_on_the_wrong_side():
    advantage = torch.zeros(12).unsqueeze(0)  # FAULT
    return torch.randn(12, 7).exp() * advantage


@expects("the other way round")
def storage_allocated_env_major():
    log_probs = torch.zeros(4, 16)  # FAULT
    log_probs[0] = torch.rand(4)


@expects("reaches 4 on dim 0")
def layers_indexed_with_env_ids():
    state = torch.zeros(1, 6, 14)
    return state[np.array([2, 4, 0])]  # FAULT


@expects("`add` of [] and [1]")
def step_that_grows_the_state():
    states = [TensorDict(angle=torch.rand(()))]
    for _ in range(2):
        states.append(TensorDict(angle=states[-1]["angle"] + torch.randn(1)))  # FAULT
    torch.stack(states)


@expects("did not give the 2 pieces")
def head_that_is_not_doubled():
    head = nn.Linear(3, 1)  # FAULT
    actor = nn.Sequential(head, NormalParamExtractor())
    actor(torch.randn(5, 3))


@expects("The network gives 4 values, but the spec has 2 actions")
def q_head_of_the_wrong_width():
    head = nn.Linear(6, 4)  # FAULT
    values = TensorDictModule(head, ["observation"], ["action_value"])
    policy = TensorDictSequential(values, QValueModule(spec=OneHot(2)))
    policy(TensorDict(observation=torch.randn(6)))


@expects('writes `"q"`')
def module_that_writes_another_key():
    values = TensorDictModule(nn.Linear(6, 2), ["observation"], ["q"])  # FAULT
    policy = TensorDictSequential(values, QValueModule(spec=OneHot(2)))
    policy(TensorDict(observation=torch.randn(6)))


@expects("2 of the usual 16 rows")
def minibatch_of_numpy_indices():
    observations, order = torch.rand(50, 4), np.arange(50)
    for start in range(0, 50, 16):
        minibatch = observations[order[start : start + 16]]
        minibatch.view(16, 2, 2)  # FAULT


@expects("repeats one operand, from 4 to 12, but not the other")
def baseline_that_is_not_repeated():
    replies = torch.rand(4).repeat_interleave(3)
    baseline = torch.rand(4)
    return replies - baseline  # FAULT


@expects("with its first two dims as one")
def batches_stacked_and_not_concatenated():
    logits = torch.stack([torch.rand(4, 2) for _ in range(3)])  # FAULT
    F.cross_entropy(logits, torch.randint(2, (12,)))


@expects("at other times it gave [2]")
def sliding_window_that_runs_past_the_end():
    for start in range(1, 5):
        window = torch.rand(5)[start : start + 2]  # FAULT
        torch.cat([torch.zeros(2)[None], window[None]])


def normal_head():
    network = nn.Sequential(nn.Linear(3, 2), NormalParamExtractor())
    return TensorDictModule(network, ["observation"], ["loc", "scale"]), ["loc", "scale"]


@expects('does not write `"action_log_prob"`')
def actor_that_keeps_no_log_prob():
    actor = ProbabilisticActor(*normal_head(), distribution_class=TanhNormal)  # FAULT
    critic = ValueOperator(nn.Linear(3, 1), in_keys=["observation"])
    with torch.no_grad():
        data = GymEnv("Pendulum-v1").rollout(3, actor)
    ClipPPOLoss(actor, critic)(data)


@expects("the `Flatten` built here")
def critic_without_its_last_dim():
    network = nn.Sequential(nn.LazyLinear(1), nn.Flatten(0))  # FAULT
    critic = ValueOperator(network, in_keys=["observation"])
    actor = ProbabilisticActor(*normal_head(), distribution_class=TanhNormal, return_log_prob=True)
    data = TensorDict(observation=torch.randn(20, 3), batch_size=[20])
    data["advantage"] = data["value_target"] = torch.randn(20, 1)
    with torch.no_grad():
        critic(actor(data))
    ClipPPOLoss(actor, critic)(data)


@expects("the `Linear` built here")
def critic_with_two_outputs_under_vmap():
    network = nn.Linear(3, 2)  # FAULT
    critic = ValueOperator(network, in_keys=["observation"])
    GAE(gamma=0.9, lmbda=0.9, value_network=critic)(GymEnv("Pendulum-v1").rollout(5))


class Readings(Dataset):
    def __init__(self, broken=None):
        self.broken = broken

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == self.broken:
            return {"wave": torch.ones(3) + torch.ones(4)}  # FAULT
        wave = torch.ones(5)[: 4 if index == 6 else 5]  # FAULT
        return {"wave": wave * 2}


@expects("`dataset[6]`")
def odd_sample_in_a_worker():
    list(DataLoader(Readings(), batch_size=4, num_workers=1, multiprocessing_context="fork"))


@expects("`dataset[2]`")
def sample_that_fails_in_a_worker():
    list(DataLoader(Readings(2), batch_size=4, num_workers=1, multiprocessing_context="fork"))


class Tank(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        levels = np.zeros(2 + action, np.float32)  # FAULT
        return levels, 0.0, False, False, {}


@expects("sub-env 1")
def observation_that_misfits_in_a_worker():
    envs = gym.vector.AsyncVectorEnv([Tank] * 2, context="fork")
    try:
        envs.reset()
        envs.step(np.array([0, 1]))
    finally:
        envs.close(terminate=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_origin_is_the_faulty_line(name):
    program, words = PROGRAMS[name]
    finding = first_finding(program)
    assert finding.origin.text.endswith("# FAULT"), finding.cause
    assert words in finding.cause
    assert len(finding.trail) <= 4 and finding.origin not in finding.trail


def test_two_candidates_are_both_named():
    def program():
        rewards = torch.zeros(8)
        values = torch.ones(9)
        return rewards - values

    finding = first_finding(program)
    assert "does not single out one line" in finding.cause
    assert {finding.origin.note, finding.trail[0].note} == {"[8] float32", "[9] float32"}


def test_a_clipped_slice_in_the_data_is_not_taken_for_a_last_batch():
    def program():
        rows = [torch.arange(12)[: 5 + 7 * (n % 2)][:12] for n in range(4)]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True) + torch.ones(4, 11)

    assert "usual" not in first_finding(program).cause


@pytest.mark.parametrize(
    ("layer", "shape", "words"),
    [(nn.Conv2d(3, 4, 3), (2, 5, 3, 8, 8), "extra dim"), (nn.LSTM(1, 4), (7, 12), "missing dim")],
)
def test_a_wrong_number_of_axes_is_not_called_a_wrong_order(layer, shape, words):
    assert words in first_finding(lambda: layer(torch.rand(shape))).fix


@pytest.mark.parametrize(
    "last_of",
    [
        lambda rows: [rows[start:stop] for start, stop in [(0, 4), (4, None), (8, 12)]][-1],
        lambda rows: rows.chunk(np.int64(3))[-1],
        lambda rows: rows.tensor_split(torch.tensor([4, 8]))[-1],
    ],
)
def test_a_cut_whose_size_was_not_recorded_still_gets_an_origin(last_of):
    assert first_finding(lambda: last_of(torch.rand(10, 3)) + torch.ones(4, 3)).origin


def test_a_launchers_namespace_is_no_key():
    namespace = {"TensorDict": TensorDict}
    finding = first_finding(lambda: exec("data = TensorDict(a=1)\ndata['b']", namespace))
    assert finding.key == "b"


@pytest.mark.parametrize(
    "fail",
    [
        lambda x: {}["size"],
        lambda x: int("shape"),
        lambda x: x.shap,
        lambda x: Path("no/file").read_text(),
    ],
)
def test_an_error_that_is_not_about_the_data_gets_no_origin(fail):
    finding = first_finding(lambda: fail(torch.rand(4, 1) - torch.rand(4)))
    assert finding is None or finding.origin in (None, finding.line)


def test_no_weight_is_set_by_hand():
    """Lines are ranked by the order of the kinds of evidence, and by nothing else."""
    folder = Path(inspect.getfile(Evidence)).parent
    floats = {
        (path.name, each.value)
        for path in folder.glob("*.py")
        for each in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(each, ast.Constant) and type(each.value) is float
    }
    assert floats == {("keys.py", 0.7)}  # how alike two spellings of a key must be


def test_a_users_own_line_comes_before_one_in_an_included_package():
    with pytest.raises(RuntimeError) as caught, watch(include=["torchrl", "tensordict"]):
        critic_without_its_last_dim[0]()
    assert diagnose(caught.value).findings[0].origin.text.endswith("# FAULT")


def test_a_key_is_not_traced_to_a_function_that_never_ran(tmp_path):
    script = tmp_path / "program.py"
    script.write_text(
        "from tensordict import TensorDict\n"
        "def unused(data):\n    return data.exclude('reward')\n"
        "TensorDict(seen=1)['reward']\n"
    )
    finding = first_finding(lambda: runpy.run_path(str(script)))
    assert (finding.origin.number, finding.trail) == (4, ())


def test_a_card_has_short_lines_and_no_footer_that_repeats_them():
    lines = repr(Findings([first_finding(reduction_over_the_batch[0])])).splitlines()
    assert lines[1].strip() == "They do not broadcast at dim 0: 16 vs 3."
    labels = [line.partition(":")[0] for line in lines if not line.startswith(" ")]
    assert list(dict.fromkeys(labels)) == [
        "Cause",
        "Origin",
        "Also see",
        "Shows at",
        "Fix",
        "Lesson",
    ]
    assert short_lines("Use `a. B` here. Then\nthis, e.g. now.") == [
        "Use `a. B` here.",
        "Then",
        "this, e.g. now.",
    ]
