import torch
from tensordict import LazyStackedTensorDict, TensorDict, lazy_stack

from tdtutor.checking import WrongAnswer, case, hints, same

HINTS = [
    "Centre this clip by hand. Only its own samples count: padding would make it longer, and "
    "would change its mean.",
    "`batch.get(key, as_list=True)` gives the clips as they are, whichever level is lazy.",
    "Centre each clip in a list comprehension, with `clip - clip.mean()`, and store "
    "`torch.nested.as_nested_tensor(...)` of that list.",
]

CRASH_HINTS = [
    "Clips of different lengths cannot be one rectangular tensor, when you read them or when you "
    "store them. Which of your lines asks for one?",
    "Read with `batch.get(key, as_list=True)`, whatever the type of the root. Store "
    "`torch.nested.as_nested_tensor(...)` of the centred clips.",
]

STORING_HINTS = [
    "Look at `show(batch)` after your write. Is `centred` there, and is it tensor data?",
    "A list of unequal tensors is kept as Python objects, and a new key on a row of a plain root "
    "never reaches the batch.",
    'Set `batch["centred"]` once, to `torch.nested.as_nested_tensor(...)` of the centred clips.',
]

AUDIO_HINTS = [
    "The clips that `get` gives are the batch's own tensors, and not copies.",
    "`-=` and `sub_` write into the audio. `clip - clip.mean()` makes a new tensor.",
]

DEBRIEF = (
    "Ragged data comes out as a list, and goes back in as a nested tensor. Padding was wrong twice "
    "over: it changed each short clip's length and its mean. Nor could you have stripped it off by "
    "value, since silence is 0 too."
)


def centre(batch):
    clips = batch.get(("audio", "samples"), as_list=True)
    centred = [clip - clip.mean() for clip in clips]
    # The layout is optional: it is the one that torch recommends for nested tensors.
    batch["centred"] = torch.nested.as_nested_tensor(centred, layout=torch.jagged)
    return batch


SOLUTION = centre


def batch_of(clips, root):
    audio = lazy_stack([TensorDict(samples=clip.clone()) for clip in clips])
    batch = TensorDict(audio=audio, speaker=torch.arange(len(clips)), batch_size=[len(clips)])
    return lazy_stack(batch.unbind(0)) if root == "lazy" else batch


def check(answer):
    for lengths in [(2, 2), (2, 3), (4, 4, 4), (3, 5), (6, 1, 4, 2), (5,), (3, 40)]:
        dtype = torch.float64 if 40 in lengths else torch.float32
        for root in ("plain", "lazy"):
            clips = [torch.randint(1, 9, (length,), dtype=dtype) / 4 for length in lengths]
            clips[0][-1] = 0  # silence, which looks like padding
            clips[-1][0] = -1  # and so does this
            batch = batch_of(clips, root)
            with case(f"clips of lengths {list(lengths)}, under a {root} root", clips=clips):
                with hints(*CRASH_HINTS):
                    result = answer(batch)
                check_result(result, clips)


def check_result(result, clips):
    if not isinstance(result, TensorDict | LazyStackedTensorDict):
        raise WrongAnswer(f"Return the batch. Your function returned a {type(result).__name__}.")
    same(list(result.batch_size), [len(clips)], "batch.batch_size")
    for index, clip in enumerate(clips):
        row = result[index]
        with hints(*STORING_HINTS):
            if (centred := row.get("centred", None)) is None:
                raise WrongAnswer(f"`batch[{index}]` lacks the key 'centred'.")
            if not isinstance(centred, torch.Tensor):
                raise WrongAnswer(f'`batch[{index}]["centred"]` is not stored as tensor data.')
        for key in (("audio", "samples"), "speaker"):
            if row.get(key, None) is None:
                raise WrongAnswer(f"`batch[{index}]` lacks the key {key!r}.")
        same(centred, clip - clip.mean(), f'batch[{index}]["centred"]')
        same(row["speaker"], torch.tensor(index), f'batch[{index}]["speaker"]')
        try:
            with hints(*AUDIO_HINTS):
                same(row["audio", "samples"], clip, f'batch[{index}]["audio", "samples"]')
        except WrongAnswer as change:
            raise WrongAnswer(f"Your code changed the audio. {change}") from None


def nested(clips):
    return torch.nested.as_nested_tensor(clips, layout=torch.jagged)


def list_only_if_the_root_is_lazy(batch):
    clips = batch.get(("audio", "samples"), as_list=isinstance(batch, LazyStackedTensorDict))
    return batch.set("centred", nested([clip - clip.mean() for clip in clips]))


def store_the_list(batch):
    clips = batch.get(("audio", "samples"), as_list=True)
    return batch.set("centred", [clip - clip.mean() for clip in clips])


def pad_and_strip_the_zeros(batch):
    clips = [row[row != 0] for row in batch.get(("audio", "samples"), as_padded_tensor=True)]
    return batch.set("centred", nested([clip - clip.mean() for clip in clips]))


def one_mean_for_all(batch):
    clips = batch.get(("audio", "samples"), as_list=True)
    return batch.set("centred", nested([clip - torch.cat(clips).mean() for clip in clips]))


def subtract_in_place(batch):
    clips = batch.get(("audio", "samples"), as_list=True)
    return batch.set("centred", nested([clip.sub_(clip.mean()) for clip in clips]))


def write_to_each_row(batch):
    for row in batch.unbind(0):
        row["centred"] = row["audio", "samples"] - row["audio", "samples"].mean()
    return batch


def pad_with_minus_one(batch):
    padded = batch.get(("audio", "samples"), as_padded_tensor=True, padding_value=-1.0)
    clips = [row[row != -1] for row in padded]
    return batch.set("centred", nested([clip - clip.mean() for clip in clips]))


def cast_to_float32(batch):
    clips = batch.get(("audio", "samples"), as_list=True)
    return batch.set("centred", nested([(clip - clip.mean()).float() for clip in clips]))


def cut_long_clips(batch):
    clips = [clip[:6] for clip in batch.get(("audio", "samples"), as_list=True)]
    return batch.set("centred", nested([clip - clip.mean() for clip in clips]))


def lose_the_speakers(batch):
    return centre(batch).set("speaker", torch.zeros(len(batch), dtype=torch.int64))


WRONG = [
    list_only_if_the_root_is_lazy,
    store_the_list,
    pad_and_strip_the_zeros,
    one_mean_for_all,
    subtract_in_place,
    write_to_each_row,
    pad_with_minus_one,
    cast_to_float32,
    cut_long_clips,
    lose_the_speakers,
]
