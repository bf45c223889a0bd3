import torch
from tensordict import TensorDict
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase

from tdtutor.checking import WrongAnswer, case, same, unchanged

HINTS = [
    "Shapes and dtypes are not all that can be wrong. Take `Docking(1, 4).rollout(4)` and print "
    "its observations beside its rewards. Do they tell the same story?",
    "Keep what `reset()` returns, print it, take a step, and print it again. Compare the "
    "`data_ptr()` of two observations, or run `check_env`.",
    "Every observation is `self.position` itself, and `+=` writes into that tensor. Either make a "
    "new tensor at each step, or hand out a copy from both `_reset` and `_step`.",
]

DEBRIEF = (
    "Every observation of an episode was one tensor, so the record showed each robot parked where "
    "it ended up. The actor acted on the true positions and was trained on the false ones. No spec "
    "could notice, since every shape and dtype was right. This was lesson 11's bug."
)


class Docking(EnvBase):
    def __init__(self, robots, horizon):
        super().__init__(batch_size=[robots])
        self.horizon = horizon
        self.observation_spec = Composite(observation=Unbounded((robots, 2)), shape=[robots])
        self.action_spec = Unbounded((robots, 2))
        self.reward_spec = Unbounded((robots, 1))

    def _reset(self, tensordict):
        self.clock = 0
        self.position = 2 * torch.rand(*self.batch_size, 2) - 1
        return TensorDict({"observation": self.position}, self.batch_size)

    def _step(self, tensordict):
        self.clock += 1
        self.position = self.position + 0.2 * tensordict["action"].clamp(-1, 1)
        reward = -self.position.norm(dim=-1, keepdim=True)
        done = torch.full((*self.batch_size, 1), self.clock == self.horizon)
        result = {"observation": self.position, "reward": reward, "done": done}
        return TensorDict(result, self.batch_size)

    def _set_seed(self, seed):
        torch.manual_seed(seed)


SOLUTION = Docking


def check(answer):
    for robots, horizon in [(1, 3), (3, 4), (5, 1), (2, 2)]:
        env, starts = answer(robots, horizon), []
        for episode in (1, 2):
            label = f"episode {episode} of Docking(robots={robots}, horizon={horizon})"
            with case(f"the reset for {label}"):
                check_specs(env, robots)
                now = env.reset()
                same(torch.zeros_like(now["observation"]), torch.zeros(robots, 2), "observation")
            starts.append(now["observation"].clone())
            actions = torch.linspace(-2, 3, horizon * robots * 2).reshape(horizon, robots, 2)
            with case(label, start=starts[-1], actions=actions):
                check_episode(env, now, actions)
        with case(f"the starts of two episodes of Docking(robots={robots}, horizon={horizon})"):
            starts = torch.cat(starts)
            if starts.abs().max() > 1 or len(starts.unique(dim=0)) < len(starts):
                raise WrongAnswer("Each robot should start at a new random point of the square.")
    with case("the starts of Docking(robots=500, horizon=1)"):
        starts = answer(500, 1).reset()["observation"]
        if starts.amin(0).max() > -0.8 or starts.amax(0).min() < 0.8:
            raise WrongAnswer("The robots should start all over the square from -1 to 1.")


def check_specs(env, robots):
    same(env.observation_spec["observation"].zero(), torch.zeros(robots, 2), "observation_spec")
    same(env.action_spec.zero(), torch.zeros(robots, 2), "action_spec")
    same(env.reward_spec.zero(), torch.zeros(robots, 1), "reward_spec")


def check_episode(env, now, actions):
    """Play by hand, and read the record only once the episode is over, as training does."""
    horizon, robots, _ = actions.shape
    path, record = [now["observation"].clone()], [now.copy()]
    for action in actions:
        path.append(path[-1] + 0.2 * action.clamp(-1, 1))
        with unchanged(action=action):
            stepped = env.step(now.set("action", action))
        same(stepped["action"], action, "action on record")
        record.append(stepped["next"].copy())
        now = env.step_mdp(stepped)
    env.reset()
    for step in range(1, horizon + 1):
        reward, done = -path[step].norm(dim=-1, keepdim=True), step == horizon
        same(record[step]["reward"], reward, f"reward of step {step}")
        same(record[step]["done"], torch.full((robots, 1), done), f"done of step {step}")
    for step in [*range(1, horizon + 1), 0]:
        name = f"observation after step {step}" if step else "observation at the start"
        same(record[step]["observation"], path[step], name)


class CopyInStepOnly(Docking):
    def _step(self, tensordict):
        before = self.position
        result = super()._step(tensordict).clone()
        self.position = before.copy_(self.position)
        return result


class CopyInResetOnly(Docking):
    def _reset(self, tensordict):
        return super()._reset(tensordict).clone()

    def _step(self, tensordict):
        before = self.position
        result = super()._step(tensordict)
        self.position = before.copy_(self.position)
        return result.set("observation", self.position)


class ResetInPlace(Docking):
    def _reset(self, tensordict):
        before = getattr(self, "position", None)
        result = super()._reset(tensordict)
        if before is not None:
            before.copy_(self.position)
        return result


class NeverMoves(Docking):
    def _step(self, tensordict):
        before = self.position
        result = super()._step(tensordict)
        self.position = before
        return result


class ClampsTheCallersAction(Docking):
    def _step(self, tensordict):
        tensordict["action"].clamp_(-1, 1)
        return super()._step(tensordict)


class ReportsDoubles(Docking):
    def _step(self, tensordict):
        return super()._step(tensordict).set("observation", self.position.double())


class ReplacesTheAction(Docking):
    def _step(self, tensordict):
        return super()._step(tensordict.set("action", tensordict["action"].clamp(-1, 1)))


class StartsInOneCorner(Docking):
    def _reset(self, tensordict):
        result = super()._reset(tensordict)
        self.position.abs_()
        return result


WRONG = [
    CopyInStepOnly,
    CopyInResetOnly,
    ResetInPlace,
    NeverMoves,
    ClampsTheCallersAction,
    ReportsDoubles,
    ReplacesTheAction,
    StartsInOneCorner,
]
