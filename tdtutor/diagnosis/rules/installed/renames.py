"""Documented renames that no look-up in the installed libraries could work out."""

# An old class, function or attribute, by package, and what to use in its place.
NAMES = {
    "torchrl": {
        "aSyncDataCollector": "`AsyncCollector`",
        "MultiaSyncDataCollector": "`MultiAsyncCollector`",
        "DataCollectorBase": "`BaseCollector`",
        "DiscreteTensorSpec": "`Categorical`",
        "OneHotDiscreteTensorSpec": "`OneHot`",
        "MultiDiscreteTensorSpec": "`MultiCategorical`",
        "MultiOneHotDiscreteTensorSpec": "`MultiOneHot`",
        "BinaryDiscreteTensorSpec": "`Binary`",
        "UnboundedContinuousTensorSpec": "`Unbounded` (or `UnboundedContinuous`)",
        "NdUnboundedContinuousTensorSpec": "`Unbounded`",
        "NdBoundedTensorSpec": "`Bounded`",
        "LazyStackedCompositeSpec": "`StackedComposite`",
        "LazyStackedTensorSpec": "`Stacked`",
        "NormalParamWrapper": "`nn.Sequential(net, NormalParamExtractor())`",
        "set_exploration_mode": "`set_exploration_type`, with an `ExplorationType`",
        "exploration_mode": "`exploration_type`",
        "step_tensordict": "`step_mdp`",
        "TDEstimate": "`TD0Estimator`",
        "PPOLossBase": "`PPOLoss`",
        "costs": "`torchrl.objectives`",
        "minimum": "`low`",
        "maximum": "`high`",
        "set_recurrent_mode": "the context manager `with set_recurrent_mode(True):`",
        "step_and_reset": "`step_and_maybe_reset`",
    },
    "tensordict": {
        "MemmapTensor": "`MemoryMappedTensor`",
        "SubTensorDict": "indexing, as in `td[index]`",
        "make_functional": "`TensorDict.from_module(module)` and `params.to_module(module)`",
        "get_functional": "`TensorDict.from_module(module)` and `params.to_module(module)`",
        "repopulate_module": "`params.to_module(module)`",
        "set_interaction_mode": "`set_interaction_type`, with an `InteractionType`",
        "interaction_mode": "`interaction_type`",
        "TensorDictSequence": "`TensorDictSequential`",
        "rename_key": "`rename_key_`",
        "get_sub_tensordict": "indexing, as in `td[index]`",
        "set_default": "`setdefault`",
        "pad_sequence_td": "`pad_sequence`",
    },
    "gymnasium": {
        "FrameStack": "`FrameStackObservation`",
        "GrayScaleObservation": "`GrayscaleObservation`",
        "AutoResetWrapper": "`Autoreset`",
        "PixelObservationWrapper": "`AddRenderObservation`",
        "Monitor": "`RecordVideo` and `RecordEpisodeStatistics`",
        "LazyFrames": "the plain array that `FrameStackObservation` returns",
        "VectorEnvWrapper": "`VectorWrapper`",
        "VectorListInfo": "`gymnasium.wrappers.vector.DictInfoToList`",
        "make": "`gymnasium.make_vec`",
        "seed": "`env.reset(seed=...)`",
        "is_vector_env": "`isinstance(env, gymnasium.vector.VectorEnv)`",
    },
    "torch": {
        "next": "the built-in `next(iterator)`",
        "_six": "`collections.abc`, `str` and `math.inf`",
        "_accumulate": "`itertools.accumulate`",
        "symeig": "`torch.linalg.eigh`",
        "eig": "`torch.linalg.eig`",
        "solve": "`torch.linalg.solve`",
        "lstsq": "`torch.linalg.lstsq`",
        "matrix_rank": "`torch.linalg.matrix_rank`",
        "rfft": "`torch.fft.rfft`",
        "irfft": "`torch.fft.irfft`",
    },
    "numpy": {
        "bool8": "`np.bool_`",
        "float": "`float` or `np.float64`",
        "float_": "`np.float64`",
        "int": "`int` or `np.int64`",
        "object": "`object`",
        "Inf": "`np.inf`",
        "NINF": "`-np.inf`",
        "NaN": "`np.nan`",
        "product": "`np.prod`",
        "randint": "`integers`",
    },
    "transformers": {"AdamW": "`torch.optim.AdamW`"},
}

# Families of names that lost or changed one part. A result counts only if it is installed.
AFFIXES = (
    ("SyncDataCollector", "Collector"),
    ("DataCollector", "Collector"),
    ("TensorSpec", ""),
    ("Spec", ""),
    ("Wrapper", "Module"),
    ("Estimate", "Estimator"),
    ("V0", ""),
)

# An old keyword and the parameters that took its place. One counts only if the callee has it.
KEYWORDS = {
    "minimum": ("low",),
    "maximum": ("high",),
    "min": ("low",),
    "max": ("high",),
    "actor": ("actor_network",),
    "critic": ("critic_network",),
    "exploration_mode": ("exploration_type",),
    "default_interaction_mode": ("default_interaction_type",),
    "passing_device": ("storing_device",),
    "passing_devices": ("storing_device",),
    "num_stack": ("stack_size",),
    "f": ("func",),
    "tokenizer": ("processing_class",),
    "dist_param_keys": ("in_keys",),
    "sample_out_key": ("out_keys",),
    "keys_in": ("in_keys",),
    "keys_out": ("out_keys",),
    "entropy_coef": ("entropy_coeff",),
    "critic_coef": ("critic_coeff",),
}

# Keywords whose job moved to another call, by the callee's name or by the keyword alone.
MOVED_KEYWORDS = {
    ("render", "mode"): 'Choose it when the env is made: `gym.make(..., render_mode="rgb_array")`.',
    ("reset", "return_info"): "Remove it: `reset` always returns `(obs, info)`.",
    ("", "new_step_api"): "Remove it: `step` always returns `terminated` and `truncated`.",
    ("", "apply_api_compatibility"): "Check that the env returns `terminated` and `truncated`.",
    ("", "autoreset"): "Check `gymnasium.wrappers.Autoreset`, which resets one step later.",
    ("ReduceLROnPlateau", "verbose"): "Remove it, and read `get_last_lr()` instead.",
}
LOSS_GAMMA = "Pass it to the estimator: `loss.make_value_estimator(gamma=...)`."

# Keys that nothing writes until it is asked to.
_PRIMER = "Check that the env has the module's `make_tensordict_primer()`."
_ADVANTAGE = "Check that the advantage module, such as `GAE`, has run on this batch."
KEY_SOURCES = {
    "is_init": "Check that the env has an `InitTracker()`, which writes it.",
    "step_count": "Check that the env has a `StepCounter()`, which writes it.",
    "episode_reward": "Check that the env has a `RewardSum()`, which writes it.",
    "pixels": "Check that the env is built with `from_pixels=True`.",
    "action_log_prob": "Check that the actor that collected it has `return_log_prob=True`.",
    "sample_log_prob": "Check for `action_log_prob`, which `return_log_prob=True` now writes.",
    **dict.fromkeys(("advantage", "value_target"), _ADVANTAGE),
    **dict.fromkeys(("recurrent_state", "recurrent_state_h", "recurrent_state_c"), _PRIMER),
    "action": "Check that the policy's `out_keys` hold the env's `action_key`.",
    "action_value": "Check that the network is wrapped in `QValueActor`, which writes it.",
    "td_error": "Check that the loss runs on the batch before `update_tensordict_priority`.",
    "traj_ids": "Check `traj_key` or `end_key`: only a `Collector` writes this one.",
    "done": 'Check that each step stores `("next", "done")`, as `env.rollout` does.',
    "terminated": "Check that each step stores `terminated` beside `done`.",
}
