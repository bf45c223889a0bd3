import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase
from torchrl.modules import ValueOperator
from torchrl.objectives.value import GAE

from tdtutor.checking import WrongAnswer, case, same

# A diagnosis under the check would name the line to fix, and finding it is the task.
DIAGNOSE = False

HINTS = [
    "It works for some sizes only. Put the sizes that failed in your experiment cell, "
    "run it, and call `diagnose()`. Follow its path back from the crash.",
    "Write down the shape of `advantage` after each line, once for 3 robots and once for 1.",
    "`squeeze()` drops every dim of size 1, the robots' or the steps' included. Name the one "
    "dim that you mean, or leave all three in place.",
]

DEBRIEF = (
    "A bare `squeeze()` gives a shape that depends on the data. It did no harm with 64 robots, and "
    "waited for the day when someone would debug with one. Lesson 7 has more on dims of size 1."
)


def collect(env, actor, critic, steps, rounds):
    frames = env.batch_size.numel() * steps
    collector = Collector(
        env,
        actor,
        frames_per_batch=frames,
        total_frames=frames * rounds,
        auto_register_policy_transforms=False,
    )
    gae = GAE(gamma=0.9, lmbda=0.8, value_network=critic)
    for batch in collector:
        with torch.no_grad():
            gae(batch)
        advantage = batch["advantage"].squeeze(-1)
        std, mean = torch.std_mean(advantage, dim=1, correction=0, keepdim=True)
        batch["advantage"] = ((advantage - mean) / (std + 1e-6)).unsqueeze(-1)
        yield batch
    collector.shutdown()


SOLUTION = collect


class Drifting(EnvBase):
    """A correct env, so that this stage is judged alone. An episode lasts four steps."""

    def __init__(self, robots):
        super().__init__(batch_size=[robots])
        self.observation_spec = Composite(observation=Unbounded((robots, 2)), shape=[robots])
        self.action_spec = Unbounded((robots, 2))
        self.reward_spec = Unbounded((robots, 1))

    def _reset(self, tensordict):
        self.clock = 0
        return TensorDict({"observation": torch.rand(*self.batch_size, 2)}, self.batch_size)

    def _step(self, tensordict):
        self.clock += 1
        position = tensordict["observation"] + tensordict["action"]
        done = torch.full((*self.batch_size, 1), self.clock == 4)
        result = {"observation": position, "reward": -position[:, :1], "done": done}
        return TensorDict(result, self.batch_size)

    def _set_seed(self, seed):
        pass


def check(answer):
    for robots, steps in [(3, 5), (1, 5), (4, 1), (1, 1), (3, 3)]:
        push, value = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)
        actor = TensorDictSequential(
            TensorDictModule(push, ["observation"], ["action"]),
            TensorDictModule(lambda action: action.sum(-1), ["action"], ["action_log_prob"]),
        )
        with case(f"robots={robots}, steps={steps}, rounds=3"):
            batches, wanted = [], []
            for batch in answer(Drifting(robots), actor, ValueOperator(value), steps, 3):
                if len(batches) == 3:
                    raise WrongAnswer("It yields more than 3 batches.")
                if batch.batch_size != (robots, steps):
                    raise WrongAnswer(
                        f"A batch has batch_size {list(batch.batch_size)}, "
                        f"but should have {[robots, steps]}."
                    )
                if batch["advantage"].requires_grad or batch["value_target"].requires_grad:
                    raise WrongAnswer("`advantage` and `value_target` should carry no gradient.")
                with torch.no_grad():
                    wanted.append(by_hand(batch, push, value))
                    batches.append(batch)
                    push.bias += 0.25  # as training would
                    value.bias -= 0.5
            same(len(batches), 3, "number of batches")
            for index, (batch, leaves) in enumerate(zip(batches, wanted, strict=True)):
                for key, leaf in leaves.items():
                    same(batch.get(key, None), leaf, f"batches[{index}][{key!r}]", tolerance=1e-3)
            ends = torch.cat([batch["next", "done"][0, :, 0] for batch in batches])
            if not torch.equal(ends, torch.arange(3 * steps) % 4 == 3):
                raise WrongAnswer("Each batch should carry on where the last one stopped.")


def by_hand(batch, push, value):
    here, after = value(batch["observation"]), value(batch["next", "observation"])
    goes_on = ~batch["next", "done"]
    td_error = batch["next", "reward"] + 0.9 * goes_on * after - here
    advantage = td_error.clone()
    for step in reversed(range(batch.shape[1] - 1)):
        advantage[:, step] += 0.9 * 0.8 * goes_on[:, step] * advantage[:, step + 1]
    return {
        "action": push(batch["observation"]),
        "action_log_prob": push(batch["observation"]).sum(-1),
        "value_target": advantage + here,
        "advantage": normalize(advantage, dim=1),
    }


def normalize(advantage, dim, correction=0):
    mean = advantage.mean(dim, keepdim=True)
    count = advantage.numel() // mean.numel()
    variance = (advantage - mean).square().sum(dim, keepdim=True) / (count - correction)
    return (advantage - mean) / (variance.sqrt() + 1e-6)


def rescaled(rescale, *arguments):
    for batch in collect(*arguments):
        yield batch.set("advantage", rescale(batch["value_target"] - batch["state_value"]))


def over_the_whole_batch(*arguments):
    return rescaled(lambda advantage: normalize(advantage, dim=(0, 1)), *arguments)


def over_the_last_axis_left(*arguments):
    return rescaled(lambda a: normalize(a.squeeze(), dim=-1).reshape(a.shape), *arguments)


def with_the_default_std(*arguments):
    return rescaled(lambda advantage: normalize(advantage, dim=1, correction=1), *arguments)


def without_the_last_axis(*arguments):
    return rescaled(lambda advantage: normalize(advantage.squeeze(-1), dim=1), *arguments)


def skip_a_single_robot(*arguments):
    return rescaled(lambda a: normalize(a, dim=1) if len(a) > 1 else a, *arguments)


def collect_everything_first(*arguments):
    return list(collect(*arguments))


def start_afresh_each_round(env, actor, critic, steps, rounds):
    for _ in range(rounds):
        yield from collect(env, actor, critic, steps, 1)


def drop_the_actors_leaves(*arguments):
    return (batch.exclude("action_log_prob") for batch in collect(*arguments))


WRONG = [
    over_the_whole_batch,
    over_the_last_axis_left,
    with_the_default_std,
    without_the_last_axis,
    skip_a_single_robot,
    collect_everything_first,
    start_afresh_each_round,
    drop_the_actors_leaves,
]
