import torch
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase

from tdtutor.checking import case, hints, same, unchanged

HINTS = [
    "Only the forecast and the store are at fault. Is everything else as the starter had it?",
    "Keep the specs, the reward and `done` as they were, and do not write into `sun`.",
]

FORECAST_HINTS = [
    "Work out the forecast by hand for each of the day's last hours. What does the table ask for?",
    "A slice that runs past the end of a tensor comes back short. The missing hours must be "
    "zeros, after the real ones.",
    "Add `horizon` zeros to the end of `sun`, with `torch.cat`, before you slice it.",
]

STORED_HINTS = [
    "Follow `self.stored` through the end of one day and into the next. What are its shape and "
    "value in each observation?",
    "The last step must report the day's total, and every morning must start from a 0 of shape "
    "`[]`, even if the day before was cut short.",
    "Set `self.stored = torch.zeros([])` in `_reset`, and do not clear it in `_step`.",
]

DEBRIEF = (
    "One leaf shrank as the day ran out, and the other changed shape only on the second morning. "
    "Three steps from a fresh start reach neither. Setting all of an episode's state in `_reset` "
    "makes every episode start like the first, even after one that was cut short."
)


class Solar(EnvBase):
    def __init__(self, sun, horizon):
        super().__init__()
        self.sun, self.horizon = sun, horizon
        self.observation_spec = Composite(forecast=Unbounded([horizon]), stored=Unbounded([]))
        self.action_spec = Unbounded([1])
        self.reward_spec = Unbounded([1])

    def observe(self):
        padded = torch.cat([self.sun, torch.zeros(self.horizon)])
        forecast = padded[self.hour : self.hour + self.horizon]
        return TensorDict(forecast=forecast, stored=self.stored)

    def _reset(self, tensordict):
        self.hour, self.stored = 0, torch.zeros([])
        return self.observe()

    def _step(self, tensordict):
        self.stored = self.stored + self.sun[self.hour]
        self.hour += 1
        done = torch.tensor([self.hour == len(self.sun)])
        result = self.observe().update({"reward": torch.zeros(1), "done": done})
        if done:  # sell the day's energy
            result["reward"] = self.stored.reshape(1)
        return result

    def _set_seed(self, seed):
        pass


SOLUTION = Solar


def _collect(env, frames):
    return next(iter(Collector(env, frames_per_batch=frames, total_frames=frames)))


def check(answer):
    for hours, horizon in [(8, 3), (5, 1), (4, 4), (2, 11), (1, 2)]:
        sun = torch.randperm(hours) + 1.5
        sun[2::4] = 0  # dark hours, which look like padding
        right = Solar(sun.clone(), horizon)
        expected = _collect(right, 2 * hours + 2)
        label = f"{hours} hours, with a horizon of {horizon}"
        # One day first: a crash there is the forecast's, and a later one is the store's.
        with case(f"one day of {label}", sun=sun), unchanged(sun=sun):
            env = answer(sun, horizon)
            _check_specs(env, right)
            with hints(*FORECAST_HINTS):
                batch = _collect(env, hours)
            _check_frames(batch, expected[:hours])
        with case(f"{len(expected)} frames from days of {label}", sun=sun), unchanged(sun=sun):
            env = answer(sun, horizon)
            with hints(*STORED_HINTS):
                batch = _collect(env, len(expected))
            _check_frames(batch, expected)
        with case(f"a reset after one step, on a day of {label}", sun=sun):
            env.rollout(1)
            morning = env.reset()
            for key, fitting in [("forecast", FORECAST_HINTS), ("stored", STORED_HINTS)]:
                with hints(*fitting):
                    same(morning[key], expected[0][key], f"env.reset()[{key!r}]")


def _check_specs(env, right):
    for key in ("forecast", "stored"):
        declared = env.observation_spec[key].zero()
        same(declared, right.observation_spec[key].zero(), f"observation_spec[{key!r}]")
    for spec in ("action_spec", "reward_spec"):
        same(getattr(env, spec).zero(), getattr(right, spec).zero(), spec)


def _check_frames(batch, expected):
    for keys, fitting in [
        ([("next", "done"), ("next", "terminated")], HINTS),
        (["forecast", ("next", "forecast")], FORECAST_HINTS),
        (["stored", ("next", "stored")], STORED_HINTS),
        ([("next", "reward")], HINTS),
    ]:
        with hints(*fitting):
            for key in keys:
                same(batch[key], expected[key], f"batch[{key!r}]")


class ShortForecast(Solar):
    def observe(self):
        return super().observe().set("forecast", self.sun[self.hour : self.hour + self.horizon])


class ForecastWrapsAround(Solar):
    def observe(self):
        hours = (self.hour + torch.arange(self.horizon)) % len(self.sun)
        return super().observe().set("forecast", self.sun[hours])


class PadsInFront(Solar):
    def observe(self):
        left = self.sun[self.hour : self.hour + self.horizon]
        forecast = torch.cat([torch.zeros(self.horizon - len(left)), left])
        return super().observe().set("forecast", forecast)


class EndsTheDayEarly(Solar):
    def _step(self, tensordict):
        done = torch.tensor([self.hour + 1 + self.horizon >= len(self.sun)])
        return super()._step(tensordict).set("done", done)


class OddSecondMorning(Solar):
    def _reset(self, tensordict):
        self.stored = torch.zeros([1] if hasattr(self, "hour") else [])
        self.hour = 0
        return self.observe()


class WidensTheSpec(Solar):
    def __init__(self, sun, horizon):
        super().__init__(sun, horizon)
        self.observation_spec = Composite(forecast=Unbounded([horizon]), stored=Unbounded([1]))

    def observe(self):
        return super().observe().set("stored", self.stored.reshape(1))


class EmptiesOnlyAtNight(Solar):
    def _reset(self, tensordict):
        if getattr(self, "hour", 0) in (0, len(self.sun)):
            self.stored = torch.zeros([])
        self.hour = 0
        return self.observe()


class PadsFiveHours(Solar):
    def observe(self):
        padded = torch.cat([self.sun, torch.zeros(5)])
        return super().observe().set("forecast", padded[self.hour : self.hour + self.horizon])


class EndsWhenItIsDark(Solar):
    def _step(self, tensordict):
        result = super()._step(tensordict)
        done = result["forecast"][:1] == 0
        return result.update({"done": done, "reward": self.stored * done})


class WidensTheAction(Solar):
    def __init__(self, sun, horizon):
        super().__init__(sun, horizon)
        self.action_spec = Unbounded([3])


class NeverTerminates(Solar):
    def _step(self, tensordict):
        return super()._step(tensordict).set("terminated", torch.tensor([False]))


WRONG = [
    ShortForecast,
    ForecastWrapsAround,
    PadsInFront,
    EndsTheDayEarly,
    OddSecondMorning,
    WidensTheSpec,
    EmptiesOnlyAtNight,
    PadsFiveHours,
    EndsWhenItIsDark,
    WidensTheAction,
    NeverTerminates,
]
