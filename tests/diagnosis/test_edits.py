"""Where a finding proposes an edit, applying it gives what the repaired program gives."""

import re
import warnings
from textwrap import dedent

import pytest
import torch
from diagnosis.catalogue import PROGRAMS, TRACED, outcome, run
from diagnosis.programs.common import error_of

from tdtutor import diagnose

CART = 'env = gym.make("CartPole-v1")\n'
STARTED = CART + "first, _ = env.reset(seed=0)\n"
PENDULUM = 'env = GymEnv("Pendulum-v1")\nenv.set_seed(0)\n'
DIAL = """
class Dial(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {}
    def step(self, action):
        obs, reward, terminated, truncated, info = np.ones(1, "f"), 1.0, False, True, {}
        return obs, reward, terminated, truncated, info
envs = gym.vector.SyncVectorEnv([Dial])
result = envs.reset(seed=0)[0], envs.step([0])[:4]
"""
ADVANTAGE = """
critic = TensorDictModule({network}, ["observation"], {keys})
gae = GAE(gamma=0.9, lmbda=0.9, value_network=critic{option})
result = gae(env.rollout(5))["advantage"]
"""
SOUND = PENDULUM + ADVANTAGE.format(network="nn.Linear(3, 1)", keys=["state_value"], option="")
RECURRENT = PENDULUM + ADVANTAGE.format(
    network="nn.GRU(3, 1)", keys=["state_value", "_"], option=","
)
DQN = """
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss
loss = DQNLoss(QValueActor(nn.Linear(4, 2), action_space="one_hot"), action_space="one_hot", {})
"""
GAUGE = """
from diagnosis.programs.common import Gauge
class Variant(Gauge):
    def _reset(self, td):
        return self.observation_spec.zero()
env = Variant()
{}
result = env.rollout(2)["next", "reward"]
"""

# A rule, a buggy program, the part to replace, its replacement, and the program as repaired by
# other means. In a replacement, `{0}` is the first piece of code in the finding's fix.
EDITS = [
    (
        "api/env-protocol",
        STARTED + "obs, r, done, info = env.step(0)\nresult = obs",
        "obs, r, done, info",
        "{0}",
        STARTED + "result = env.step(0)[0]",
    ),
    (
        "api/env-protocol",
        DIAL.replace("return obs, reward, terminated, truncated", "return obs, reward, truncated"),
        "obs, reward, truncated, info",
        "{0}",
        DIAL,
    ),
    (
        "api/env-protocol",
        DIAL.replace("reset(self, *, seed=None, options=None)", "reset(self)"),
        "reset(self)",
        "{0}",
        DIAL,
    ),
    (
        "api/reset-pair",
        CART + "obs = env.reset()\nresult = torch.from_numpy(obs).shape",
        "obs = env.reset()",
        "{0}",
        "result = (4,)",
    ),
    (
        "api/missing-name",
        "from torchrl.data import DiscreteTensorSpec as Spec\nresult = Spec(3).n",
        "DiscreteTensorSpec",
        "{0}",
        "result = 3",
    ),
    (
        "api/missing-name",
        "from torchrl.envs import Bounded\nresult = Bounded(0, 1, (2,)).shape",
        "from torchrl.envs import Bounded",
        "{0}",
        "result = Bounded(0, 1, (2,)).shape",
    ),
    ("api/missing-name", CART + "result = env.gravity", ".gravity", "{0}", "result = 9.8"),
    (
        "version/missing-name",
        "result = np.product([2, 3])",
        "np.product",
        "{0}",
        "result = np.int64(6)",
    ),
    (
        "api/retired",
        "import torchrl.modules as m\nfrom tensordict.nn import NormalParamExtractor\n"
        "net = nn.Identity()\nresult = m.NormalParamWrapper(net)(torch.zeros(2))",
        "m.NormalParamWrapper(net)",
        "{0}",
        "result = torch.zeros(1), torch.ones(1)",
    ),
    (
        "api/stray-keyword",
        "result = Bounded(minimum=-2, high=2, shape=(1,)).space.low",
        "minimum=",
        "{0}",
        "result = Bounded(-2, 2, (1,)).space.low",
    ),
    (
        "api/stray-keyword",
        "result = TensorDict({'x': torch.ones(4)}, [4], _run_checks=False)['x']",
        ", _run_checks=False",
        "",
        "result = torch.ones(4)",
    ),
    (
        "api/stray-keyword",
        "result = TensorDict({'x': torch.ones(4)}, y=torch.ones(2))['y']",
        "}, y=torch.ones(2)",
        ", '{0}': torch.ones(2)}}",
        "result = torch.ones(2)",
    ),
    (
        "api/stray-keyword",
        DQN.format("gamma=0.5") + "result = loss.value_estimator.gamma",
        "gamma=0.5)",
        ")\n{0}",
        "result = torch.tensor(0.5)",
    ),
    (
        "api/stray-keyword",
        SOUND.replace("state_value", "v").replace("=critic", "=critic, value_key='v'"),
        ", value_key='v')",
        ")\ngae.{1}",
        SOUND,
    ),
    (
        "api/stray-keyword",
        STARTED + "result = env.render(mode='rgb_array')",
        "env.render(mode='rgb_array')",
        "{0}.render_mode",
        "result = 'rgb_array'",
    ),
    (
        "vector-info/autoreset",
        "envs = gym.vector.SyncVectorEnv([lambda: gym.make('CartPole-v1')] * 2, )\n"
        "result = GymWrapper(envs).rollout(3).shape",
        "2, )",
        "2, {0})",
        "result = (2, 3)",
    ),
    (
        "spec/locked",
        PENDULUM
        + "env.observation_spec['heat'] = Unbounded(1)\nresult = set(env.observation_spec.keys())",
        "env.observation_spec['heat'] = Unbounded(1)",
        "spec = env.observation_spec.{0}\nspec['heat'] = Unbounded(1)\n{1}",
        "result = {'observation', 'heat'}",
    ),
    (
        "spec/declaration",
        GAUGE.format("env.reward_spec = Unbounded(())"),
        "Unbounded(())",
        "Unbounded({0})",
        GAUGE.format(""),
    ),
    (
        "spec/env-data",
        GAUGE.format("env.observation_spec = Composite(gauge=Unbounded(3), shape=(3,))"),
        "shape=(3,)",
        "{0}",
        GAUGE.format(""),
    ),
    (
        "storage/sample",
        "buffer = ReplayBuffer(storage=LazyTensorStorage(4))\nbuffer.extend(torch.ones(4))\n"
        "result = buffer.sample()",
        "sample()",
        "sample({0}=2)",
        "result = torch.ones(2)",
    ),
    (
        "last-batch/short",
        "result = []\nfor x in DataLoader(torch.arange(10), batch_size=4):\n"
        "    result += x.view(4, 1)[:, 0].tolist()",
        "view(4,",
        "view({0},",
        "result = list(range(10))",
    ),
    (
        "key/unwritten-value",
        SOUND.replace("state_value", "worth"),
        "result =",
        "gae.{0}\nresult =",
        SOUND,
    ),
    (
        "operand/vmap",
        RECURRENT,
        "critic,)",
        "critic, {1})",
        RECURRENT.replace("value_network=critic,", "value_network=None")
        .replace("gae(env.rollout(5))", "gae(steps)")
        .replace("result =", "steps = critic(env.rollout(5))\ncritic(steps['next'])\nresult ="),
    ),
    (
        "sample/uncollatable",
        "rows = [np.arange(2)[::-1]]\nresult = next(iter(DataLoader(rows)))",
        "[::-1]",
        "[::-1]{0}",
        "result = torch.tensor([[1, 0]])",
    ),
    (
        "operand/numpy",
        "frame = np.arange(2)[::-1]\nresult = torch.from_numpy(frame)",
        "(frame)",
        "(frame{0})",
        "result = torch.tensor([1, 0])",
    ),
    (
        "operand/container",
        "state = np.ones(2, 'f')\nresult = nn.Linear(2, 1)(state)",
        "(state)",
        "({0}(state))",
        "result = nn.Linear(2, 1)(torch.ones(2))",
    ),
    (
        "operand/container",
        "batch = {'x': torch.ones(2)}\nresult = batch.x",
        "batch.x",
        "batch{0}",
        "result = torch.ones(2)",
    ),
    (
        "batch-size/axes",
        "steps = TensorDict(t=torch.arange(3), batch_size=[3])\ndone = steps['t'][:, None] > 0\n"
        "result = steps[done]['t']",
        "[done]",
        "[done{0}]",
        "result = torch.tensor([1, 2])",
    ),
    (
        "batch-size/unjoinable",
        "rows = [torch.ones(2)] * 3\nresult = torch.tensor(rows)",
        "torch.tensor",
        "{0}",
        "result = torch.ones(3, 2)",
    ),
    (
        "ragged/pack-lengths",
        "lengths = torch.tensor([1, 2])\nrnn = nn.utils.rnn\n"
        "packed = rnn.pack_padded_sequence(torch.ones(2, 2), lengths, )\n"
        "result = rnn.pad_packed_sequence(packed)[0]",
        "lengths, )",
        "lengths, {0})",
        "result = torch.tensor([[1.0, 1], [0, 1]])",
    ),
]
# What the user fills in where a fix has `...`.
BLANKS = {"gamma=...": "gamma=0.5", "value=...": "value='v'", "(...,": "('CartPole-v1',"}


def result_of(source):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        return run(dedent(source))["result"]


def finding_for(source):
    return diagnose(error_of(result_of, source)).findings[0]


@pytest.mark.parametrize("edit", EDITS, ids=[edit[0] for edit in EDITS])
def test_an_edit_gives_the_repaired_programs_result(edit):
    rule, buggy, old, new, repaired = edit
    found = finding_for(buggy)
    assert found.rule == rule
    fix = found.fix
    for blank, filled in BLANKS.items():
        fix = fix.replace(blank, filled)
    assert buggy.count(old) == 1
    edited = buggy.replace(old, new.format(*re.findall(r"`(.*?)`", fix)))
    actual, expected = result_of(edited), result_of(repaired)
    if isinstance(expected, str | set):
        assert actual == expected
    else:
        torch.testing.assert_close(actual, expected)


def test_every_other_fix_only_says_what_to_check():
    def kind(found):
        return found.rule, found.fix.split()[0]

    applied = {kind(finding_for(edit[1])) for edit in EDITS}
    given = {kind(outcome(name).findings[0]) for name in PROGRAMS if PROGRAMS[name].rule}
    # These rules saw the line at fault, and say what to do there.
    given = {each for each in given if each[0] not in TRACED}
    assert {each for each in given - applied if each[1] not in ("Check", "Find")} == set()
