"""Leave an env as it was before the check, or say what of it could not be put back."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tdtutor.checks.env.snapshot import Snapshot

_BATCHED = ("torchrl.envs.batched_envs", "BatchedEnvBase")
_ASYNC = ("gymnasium.vector", "AsyncVectorEnv")
_BATCHERS = (_BATCHED, _ASYNC, ("gymnasium.vector", "SyncVectorEnv"))


class SavedEnv:
    """An env and each env inside it. After the block, `moved` names those not as they were."""

    def __init__(self, env: Any, is_env: Callable[[Any], bool]) -> None:
        self.moved: list[str] = []
        self._is_env = is_env
        self._layers: list[Snapshot] = []
        self._unstarted: list[Any] = []
        self._workers: dict[int, Any] = {}
        self._envs = envs = [env]
        for each in envs:
            if _is_a(each, *_BATCHED) and each.is_closed:
                self._unstarted.append(each)
                continue
            self._layers.append(layer := Snapshot(each, is_env))
            envs += [inner for inner in layer.inner if not any(inner is one for one in envs)]
            if _is_a(each, *_ASYNC):
                with suppress(Exception):  # It is closed or broken, as the check will report.
                    self._workers[id(each)] = each.np_random_seed, each.get_attr("np_random")

    @property
    def can_be_seeded(self) -> bool:
        """False if a seed of ours could replace one of the user's for good."""
        return all(layer.is_whole or id(layer.env) in self._workers for layer in self._layers)

    @property
    def batcher(self) -> str:
        """The name of the class that stacks sub-envs' outputs, if there is one."""
        found = (env for env in self._envs if any(_is_a(env, *kind) for kind in _BATCHERS))
        return next((type(env).__name__ for env in found), "")

    def __enter__(self) -> "SavedEnv":
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        for env in self._unstarted:  # It builds its sub-envs anew when it is next used.
            if not env.is_closed:
                with suppress(Exception):  # A worker that failed has been reported.
                    env.close()
        for layer in self._layers:
            env = layer.env
            # An env may have opened a simulator or a file since, which it must keep hold of.
            if layer.is_whole and Snapshot(env, self._is_env).is_whole:
                layer.restore()
                continue
            layer.restore_generators()
            self.moved.append(type(env).__name__)
            if id(env) in self._workers and kind is None and all(env.parent_pipes):
                with suppress(Exception):
                    _seed_workers(env, *self._workers[id(env)])


def _seed_workers(env: Any, seeds: Any, generators: Any) -> None:
    # Only a reset sets `np_random_seed`, or seeds a simulator.
    env.reset(seed=[seed if seed >= 0 else None for seed in seeds])
    pairs = zip(generators, env.get_attr("np_random"), strict=True)
    if any(str(old.bit_generator.state) != str(new.bit_generator.state) for old, new in pairs):
        env.set_attr("np_random", list(generators))


def _is_a(env: Any, module: str, name: str) -> bool:
    return isinstance(env, getattr(sys.modules.get(module), name, ()))
