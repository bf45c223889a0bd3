import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

from tdtutor.checking import WrongAnswer, case, same

HINTS = [
    "Run `check_env(Market(np.ones((20, 2)), window=3))`. For each finding, let the table decide "
    "whether the space or the data is wrong.",
    "The dims of `quotes` are declared in the wrong order. Both keys need `float32`, in the space "
    "and in what `observe` returns. And what does `shares` hold after a sale?",
    "Declare `(window, prices.shape[1])` for `quotes`, and -5 to 5 for `shares`. In `observe`, "
    "call `.astype(np.float32)` on both values.",
]

DEBRIEF = (
    "The shape and the bounds were wrong in the space, and the dtypes on both sides. The wrapper "
    "would have raised on none of them: it would have reshaped the quotes, mixing days with "
    "assets, and cut the fractions off the shares. Reshaping or clipping inside the env fits the "
    "space too, and spoils the data just as well."
)


class Market(gym.Env):
    action_space = Box(-1, 1, (1,), np.float32)

    def __init__(self, prices, window):
        self.prices, self.window = prices, window
        self.observation_space = Dict(
            quotes=Box(0, 1000, (window, prices.shape[1]), np.float32),
            shares=Box(-5, 5, (1,), np.float32),
        )

    def observe(self):
        quotes = self.prices[self.day - self.window : self.day]
        return {"quotes": quotes.astype(np.float32), "shares": self.shares.astype(np.float32)}

    def reset(self, *, seed=None, options=None):
        self.day, self.shares = self.window, np.zeros(1)
        return self.observe(), {}

    def step(self, action):
        self.shares = np.clip(self.shares + action, -5, 5)
        gain = self.shares[0] * (self.prices[self.day, 0] - self.prices[self.day - 1, 0])
        self.day += 1
        return self.observe(), float(gain), self.day == len(self.prices), False, {}


SOLUTION = Market


def _check_space(space, right):
    if not isinstance(space, Dict) or set(space.keys()) != set(right.keys()):
        raise WrongAnswer('The space should be a `Dict` with the keys "quotes" and "shares".')
    for key, wanted in right.items():
        box = space[key]
        if not isinstance(box, Box):
            raise WrongAnswer(f"The space of `{key}` should be a `Box`.")
        if box.shape != wanted.shape:
            shapes = f"{list(box.shape)}, but should declare {list(wanted.shape)}"
            raise WrongAnswer(f"The space of `{key}` declares the shape {shapes}.")
        if box.dtype != wanted.dtype:
            raise WrongAnswer(f"The space of `{key}` declares {box.dtype}, but should be float32.")
        same(box.low, wanted.low, f"observation_space[{key!r}].low")
        same(box.high, wanted.high, f"observation_space[{key!r}].high")


def check(answer):
    # Far enough each way to reach both limits.
    trades = np.array([[0.25 + 2**-12]] + [[-0.75]] * 8 + [[0.875]] * 12, np.float32)
    for window, assets in [(3, 2), (4, 4), (1, 3), (5, 1)]:
        # These fractions are exact in float32, so it does not matter where an answer casts.
        shape = (window + len(trades), assets)
        prices = np.random.default_rng(window).integers(1000 * 1024, size=shape) / 1024
        right = Market(prices, window)
        label = f"a window of {window} and prices of shape {list(prices.shape)}"
        with case(f"the space, for {label}"):
            env = answer(prices.copy(), window)
            answer(np.ones((9, 7)), 6)  # another market must not disturb this one
            _check_space(env.observation_space, right.observation_space)
            assert env.action_space == right.action_space, "Leave `action_space` as it was."
        with case(f"two episodes of selling and then buying, for {label}"):
            for _ in range(2):
                same(env.reset()[0], right.reset()[0], "reset's observation")
                kept = []
                for number, trade in enumerate(trades, 1):
                    wanted, got = right.step(trade), env.step(trade.copy())
                    same(got[0], wanted[0], f"step {number}'s observation")
                    same(float(got[1]), wanted[1], f"step {number}'s reward")
                    same(bool(got[2]), wanted[2], f"step {number}'s terminated")
                    same(bool(got[3]), wanted[3], f"step {number}'s truncated")
                    kept.append((got[0], wanted[0]))
                same(*kept[0], "step 1's observation, read again after the episode")


class ReshapesTheQuotes(Market):
    def __init__(self, prices, window):
        super().__init__(prices, window)
        self.observation_space["quotes"] = Box(0, 1000, (prices.shape[1], window), np.float32)

    def observe(self):
        seen = super().observe()
        return seen | {"quotes": seen["quotes"].reshape(-1, self.window)}


class LeavesTheCastToTheWrapper(Market):
    def observe(self):
        return {"quotes": self.prices[self.day - self.window : self.day], "shares": self.shares}


class DeclaresDoubles(LeavesTheCastToTheWrapper):
    def __init__(self, prices, window):
        super().__init__(prices, window)
        self.observation_space["quotes"] = Box(0, 1000, (window, prices.shape[1]), np.float64)
        self.observation_space["shares"] = Box(-5, 5, (1,), np.float64)


class KeepsTheOldBounds(Market):
    def __init__(self, prices, window):
        super().__init__(prices, window)
        self.observation_space["shares"] = Box(0, 5, (1,), np.float32)


class PromisesNoBounds(Market):
    def __init__(self, prices, window):
        super().__init__(prices, window)
        self.observation_space["shares"] = Box(-np.inf, np.inf, (1,), np.float32)


class ClipsTheDebt(Market):
    def observe(self):
        seen = super().observe()
        return seen | {"shares": seen["shares"].clip(0, 5)}


class RoundsTheShares(Market):
    def observe(self):
        seen = super().observe()
        return seen | {"shares": seen["shares"].round()}


class RoundsToCents(Market):
    def observe(self):
        seen = super().observe()
        return seen | {"quotes": seen["quotes"].round(2)}


class CastsThroughHalves(Market):
    def observe(self):
        return super().observe() | {"shares": self.shares.astype(np.float16).astype(np.float32)}


class CutsEveryEpisodeShort(Market):
    def step(self, action):
        return *super().step(action)[:3], True, {}


class ForbidsSelling(Market):
    action_space = Box(0, 1, (1,), np.float32)


class SharesOneSpace(Market):
    def __init__(self, prices, window):
        super().__init__(prices, window)
        type(self).observation_space = vars(self).pop("observation_space")


class CastsIntoOneArray(Market):
    def __init__(self, prices, window):
        super().__init__(prices, window)
        self.held = np.zeros(1, np.float32)

    def observe(self):
        self.held[:] = self.shares
        return super().observe() | {"shares": self.held}


WRONG = [
    ReshapesTheQuotes,
    LeavesTheCastToTheWrapper,
    DeclaresDoubles,
    KeepsTheOldBounds,
    PromisesNoBounds,
    ClipsTheDebt,
    RoundsTheShares,
    RoundsToCents,
    CastsThroughHalves,
    CutsEveryEpisodeShort,
    ForbidsSelling,
    SharesOneSpace,
    CastsIntoOneArray,
]
