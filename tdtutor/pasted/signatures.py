"""Which messages, raised from where, point at which lesson.

Patterns run on squashed text: write them in lower case, and bound every repeat.
"""

import re
from dataclasses import dataclass

from tdtutor.pasted.cleaning import squashed_pattern as either


@dataclass(frozen=True, slots=True)
class Place:
    """Part of a library, as a traceback shows it and as a report without one speaks of it."""

    frames: re.Pattern[str] | None
    words: re.Pattern[str] | None = None


@dataclass(frozen=True, slots=True)
class Signature:
    """A message. The first place that the paste shows picks the lesson, or else `otherwise`."""

    message: re.Pattern[str]
    otherwise: str | None
    places: tuple[tuple[Place, str], ...] = ()
    needs_no_error: bool = False  # a mere topic, which counts only in a report with no error


STORAGE = Place(
    either(r"replay_buffers/(?:storages|writers)", r"(?:tensor|memmap)storage\.set"),
    either("replay buffer", "(?:tensor|memmap)storage"),
)
COLLECTOR = Place(
    either("torchrl/collectors", r"collectors\.py", r"in rollout", r"\.rollout\("),
    either("collector", r"\.rollout\("),
)
COLLATE = Place(
    either(r"collate\.py", "_collate", "collate_fn", "dataloader worker", r"_utils/fetch\.py"),
    either("dataloader", "collate", "dataset"),
)
LAZY = Place(either(r"tensordict/_lazy\.py", "lazystacked"), either("lazy_stack"))
INFO = Place(
    either(r"info_dict_reader(?:\.__call__|\(info)", r"reader\(info", "_add_info", "_read_info"),
    either("info_dict_reader"),
)
VECTOR = Place(either(r"vector_env\.py", r"gym(?:nasium)?/vector"), either("vector_env"))
ENV = Place(
    either(
        r"torchrl/envs/(?:common|gym_like|batched_envs|vec_env|libs|utils)",
        r"tensor_specs\.py",
        r"vec_env\.py",
        r"vector_env\.py",
        r"env_checker\.py",
    ),
    either("check_env_specs", "observation_(?:spec|space)"),
)
TENSORDICT = Place(either(r"tensordict/[a-z]{1,20}\.py"), either("tensordict"))
LIBRARIES = Place(
    either("-packages/(?:tensordict|torchrl|gymnasium)", r"(?:tensordict|env|gym)[.a-z]{0,30}\(")
)
# The failing line itself uses a configured size.
BATCH_SIZE = Place(
    either(r"(?:range|view|reshape|zeros|ones|full|expand|randn?)\([^()]{0,30}batch"),
    either(
        "(?:last|final|partial|incomplete) (?:mini-?)?batch",
        "drop_last(?!=false)",
        r"(?:divisible by|multiple of) (?:the |my )?batch",
    ),
)
# [] against [1] is typical of a step's flags, ids and rewards, and rare in a dataset.
SCALAR_FLAG = Place(None, either(r"got \[1?\] at entry \d{1,9} and \[1?\]"))

_BY_PLACE = (
    (STORAGE, "replay_storage"),
    (COLLECTOR, "collector_stacking"),
    (COLLATE, "odd_sample"),
)
_LIBRARY_NAMES = r"(?:tensordict|torchrl|gymnasium|gym['.])"

# Within one traceback, the first signature that fits wins.
SIGNATURES = (
    Signature(either("either a dictionary or a sequence of kwargs"), "collate_kwargs"),
    Signature(
        either(
            "failed to stack tensors within a tensordict",
            "found more than one unique shape",
            "pass as_padded_tensor=true",
            "pad_sequence failed for key",
        ),
        "lazy_stack_tokens",
        (
            (Place(either("envs/llm", "tokenizer", r"\.contiguous\(\)")), "lazy_stack_tokens"),
            (Place(either("torchrl/collectors")), "collector_stacking"),
        ),
    ),
    Signature(
        either(
            "stack expects each tensor to be equal size",
            r"to be equal size, but got \[",
            "shapes of the tensors to stack (?:is|are) incompatible",
            "sets of keys in the tensordicts to stack are exclusive",
        ),
        "odd_sample",
        (
            *_BY_PLACE,
            (LAZY, "lazy_stack_tokens"),
            (ENV, "env_specs"),
            (SCALAR_FLAG, "collector_stacking"),
            (TENSORDICT, "batch_dims"),
        ),
    ),
    Signature(
        either(
            "each element in list of batch should be of equal size",
            "default_collate: batch must contain",
            "unable to create tensor, you should probably activate",
        ),
        "odd_sample",
    ),
    Signature(either("trying to resize storage that is not resizable"), "odd_sample"),
    Signature(
        either("sizes of tensors must match", "tensors must have same number of dimensions"),
        None,
        (*_BY_PLACE, (BATCH_SIZE, "last_batch"), (TENSORDICT, "batch_dims")),
    ),
    Signature(
        either(
            "indexing tensors could not be broadcast together",
            "expected more than 1 value per channel when training",
        ),
        "last_batch",
    ),
    Signature(
        either(
            r"keyerror: ['\"]?final_(?:info|obs)",
            r"the key .{1,60} could not be found or inferred",
            r"auto-?reset mode must be",
        ),
        "async_info",
    ),
    Signature(
        either(
            r"(?:shape|dtype)s of the real and fake tensordict",
            "keys of the specs and data do not match",
            "keys of the fake tensordict and the one collected",
            "spec check failed",
            r"reward and done states\) must share a unique shape",
            "incompatible with the spec shape",
            r"shapes? of the spec.{0,60}and the composite",
            r"value of spec\.shape.{0,60}must match the env batch size",
            r"returned by the .{0,12} method (?:does not match|is not within)",
            r"expected (?:reward|done)\.dtype to be",
        ),
        "env_specs",
        ((Place(INFO.frames), "async_info"),),
    ),
    Signature(
        either(
            r"has been removed(?: in torchrl| from torchrl|\. please use)",
            "via the constructor is deprecated",
            rf"cannot import name ['\"]?\w{{1,60}}['\"]? from ['\"]?{_LIBRARY_NAMES}",
            rf"module ['\"]?{_LIBRARY_NAMES}[\w.]{{0,60}}['\"]? has no attribute",
            r"no module named ['\"]?(?:tensordict|torchrl)\.",
            r"(?:tensordict|collector|replaybuffer|spec|storage|loss)(?:module)?\.__init__\(\) "
            "got an unexpected keyword",
        ),
        "collate_kwargs",
    ),
    Signature(either("got an unexpected keyword argument"), None, ((LIBRARIES, "collate_kwargs"),)),
    Signature(
        either(r"values to unpack \(expected (?:4(?:, got 5)?|5, got 4)\)"),
        None,
        ((Place(either(r"env[s.]{0,2}step\(")), "collate_kwargs"),),
    ),
    Signature(
        either(
            "batch dimension mismatch",
            r"incompatible with the (?:new )?batch-size",
            "indexed destination tensordict batch size",
            "requires them to have congruent batch",
            r"td\.batch_dims==0",
            "expected a tensordict with shape==env",
            "batch size was not specified when creating the tensordict",
            "modifying the batch size of a lazy repres",
        ),
        "batch_dims",
        ((Place(STORAGE.frames), "replay_storage"), (Place(INFO.frames), "async_info")),
    ),
    Signature(
        either(r"not found in (?:lazystacked)?tensordict with keys"),
        "batch_dims",
        ((Place(STORAGE.frames), "replay_storage"),),
    ),
    Signature(
        either(
            r"returned by .{1,60} share an object",
            "written-to tensor refers? to a single memory location",
        ),
        "aliasing",
    ),
    Signature(
        either(
            r"the (?:expanded )?size of (?:the )?tensor (?:a )?\(\d{1,12}\) must match",
            r"is invalid for input of size",
            r"cannot be broadcast to indexing result",
            r"doesn't match the broadcast shape",
            r"cannot copy the value of shape",
            r"could not broadcast input array from shape",
            r"all input arrays must have the same shape",
        ),
        None,
        (
            (STORAGE, "replay_storage"),
            (Place(INFO.frames), "async_info"),
            (BATCH_SIZE, "last_batch"),
            (ENV, "env_specs"),
            (Place(either(r"collate\.py")), "odd_sample"),
        ),
    ),
    Signature(
        either(
            r"is out of bounds for dimension 0 with size",
            r"expected input batch_size \(\d{1,12}\) to match target batch_size",
            r"gather got an input of invalid size",
            r"expected hidden(?:\[0\])? size",
        ),
        None,
        ((BATCH_SIZE, "last_batch"),),
    ),
    Signature(
        either(
            r"must have the same dtype,? but got double and float",
            r"expected (?:scalar type|dtype) (?:float|double) but (?:found|got)",
            r"index put requires the source and destination dtypes match",
        ),
        None,
        ((Place(STORAGE.frames), "replay_storage"), (ENV, "env_specs"), (COLLECTOR, "env_specs")),
    ),
    Signature(
        either(r"(?:key|index|value|type)error:"),
        None,
        ((Place(INFO.frames), "async_info"),),
    ),
    Signature(
        either(r"target size \(torch\.size\(\[[\d,]{0,40}\]\)\) must be the same as input size"),
        "silent_broadcast",
    ),
    Signature(
        either(
            r"using a target size .{1,60} that is different to the input size",
            r"(?:std|var)(?:_mean)?\(\): degrees of freedom is <= 0",
        ),
        "silent_broadcast",
    ),
    Signature(
        either("final_info", "final_obs", "info_dict_reader"),
        None,
        ((Place(VECTOR.frames, either("vector_env", "async", "auto-?reset")), "async_info"),),
        needs_no_error=True,
    ),
)
