from collections import Counter
from operator import index as as_index

import torch

from tdtutor.checking import case, unchanged

HINTS = [
    "The starter makes the mistake that `stack` makes: it trusts sample 0. It also looks at one "
    "key only, and never at a dtype.",
    "Describe each sample by one hashable value, such as a `frozenset` of `(key, shape, dtype)`.",
    "`Counter(layouts).most_common(1)[0][0]` is the normal layout. Return the index of each "
    "sample that has another.",
]

DEBRIEF = (
    "The majority says what is normal, so it does not matter where an odd sample sits. Your audit "
    "also finds the other dtype and the extra key, which a loader can let through. Keep it, and "
    "run it once on each new dataset."
)


def odd_clips(clips):
    layouts = [
        frozenset((key, value.shape, value.dtype) for key, value in clips[index].items())
        for index in range(len(clips))
    ]
    normal = Counter(layouts).most_common(1)[0][0]
    return [index for index, layout in enumerate(layouts) if layout != normal]


SOLUTION = odd_clips


def clip(**changes):
    usual = {"wave": torch.randn(1, 12), "speaker": torch.randint(9, ())}
    return {key: value for key, value in (usual | changes).items() if value is not None}


class Clips:
    """A dataset that offers no more than the exercise promises."""

    def __init__(self, samples):
        self._samples = samples

    def __len__(self):
        return len(self._samples)

    def __getitem__(self, index):
        return self._samples[as_index(index)]


def same_indices(found, odd):
    assert isinstance(found, list), f"Return a list, and not a {type(found).__name__}."
    assert found == odd, f"You returned {found}, but the odd indices are {odd}."


def check(answer):
    stereo, short = torch.randn(2, 12), torch.randn(1, 7)
    other_keys = {"wave": None, "spectrum": torch.randn(4, 5)}
    for label, count, usual, odd in [
        ("one is in stereo", 9, {}, {5: clip(wave=stereo)}),
        ("the first is in stereo", 7, {}, {0: clip(wave=stereo)}),
        ("all are alike", 6, {}, {}),
        ("there is nothing to compare with", 1, {}, {}),
        ("two are short", 40, {}, {7: clip(wave=short), 32: clip(wave=short)}),
        ("both ends are short", 11, {}, {index: clip(wave=short) for index in (0, 1, 2, 3, 10)}),
        ("one is transposed", 5, {}, {2: clip(wave=torch.randn(12, 1))}),
        ("one wave is float64", 8, {}, {3: clip(wave=torch.randn(1, 12).double())}),
        ("one wave is int32", 5, {}, {1: clip(wave=torch.zeros(1, 12).int())}),
        ("one speaker is int32", 5, {}, {4: clip(speaker=torch.tensor(2).int())}),
        ("one speaker has shape [1]", 6, {}, {4: clip(speaker=torch.tensor([2]))}),
        ("one lacks a key", 6, {}, {1: clip(speaker=None)}),
        ("one has an extra key", 6, {}, {2: clip(noise=short)}),
        ("one has a misspelled key", 6, {}, {3: clip(speaker=None, speakr=torch.tensor(2))}),
        ("most are in stereo", 5, {"wave": stereo}, {1: clip(), 2: clip(wave=short)}),
        ("most have other keys", 7, other_keys, {6: clip()}),
        ("one spectrum is short", 4, other_keys, {2: clip(wave=None, spectrum=torch.randn(4, 3))}),
    ]:
        clips = [odd.get(index) or clip(**usual) for index in range(count)]
        with case(f"a dataset of {count}, where {label}"), unchanged(clips=clips):
            same_indices(answer(Clips(clips)), sorted(odd))
    clips = [clip(), dict(reversed(clip().items())), clip()]
    with case("a dataset of 3, where one has the same keys in another order"):
        same_indices(answer(Clips(clips)), [])


def minority(layouts):
    return [i for i, layout in enumerate(layouts) if layouts.count(layout) <= len(layouts) / 2]


def trust_the_first(clips):
    layouts = [{key: (v.shape, v.dtype) for key, v in sample.items()} for sample in clips]
    return [index for index, layout in enumerate(layouts) if layout != layouts[0]]


def stop_at_the_first(clips):
    return odd_clips(clips)[:1]


def forget_dtypes(clips):
    return minority([{key: v.shape for key, v in sample.items()} for sample in clips])


def count_elements(clips):
    return minority([{key: (v.numel(), v.dtype) for key, v in sample.items()} for sample in clips])


def look_at_the_wave_only(clips):
    return minority([(sample["wave"].shape, sample["wave"].dtype) for sample in clips])


def forget_the_names(clips):
    return minority([{(v.shape, v.dtype) for v in sample.values()} for sample in clips])


def mind_the_order_of_keys(clips):
    return minority([[(key, v.shape, v.dtype) for key, v in sample.items()] for sample in clips])


def report_the_unique(clips):
    layouts = [{key: (v.shape, v.dtype) for key, v in sample.items()} for sample in clips]
    return [i for i, layout in enumerate(layouts) if layouts.count(layout) == 1 < len(layouts)]


def _described(clips, describe):
    return minority([{key: describe(key, v) for key, v in sample.items()} for sample in clips])


def count_bytes(clips):
    return _described(clips, lambda key, v: (v.shape, v.element_size()))


def tell_only_floats_apart(clips):
    return _described(clips, lambda key, v: (v.shape, v.is_floating_point() and v.dtype))


def mind_the_dtype_of_the_wave_only(clips):
    return _described(clips, lambda key, v: (v.shape, key == "wave" and v.dtype))


def mind_the_shapes_of_known_keys_only(clips):
    return _described(clips, lambda key, v: (key in ("wave", "speaker") and v.shape, v.dtype))


def _outvoted(clips, voters):
    layouts = [{key: (v.shape, v.dtype) for key, v in sample.items()} for sample in clips]
    votes = [layouts[index] for index in voters]
    return [i for i, layout in enumerate(layouts) if layout != max(votes, key=votes.count)]


def ask_the_first_few(clips):
    return _outvoted(clips, range(min(5, len(clips))))


def ask_the_ends_and_the_middle(clips):
    return _outvoted(clips, [0, len(clips) // 2, len(clips) - 1])


def lose_the_order_in_a_set(clips):
    return list(set(odd_clips(clips)))


def slice_the_dataset(clips):
    return odd_clips(clips[:])


WRONG = [
    trust_the_first,
    stop_at_the_first,
    forget_dtypes,
    count_elements,
    look_at_the_wave_only,
    forget_the_names,
    mind_the_order_of_keys,
    report_the_unique,
    count_bytes,
    tell_only_floats_apart,
    mind_the_dtype_of_the_wave_only,
    mind_the_shapes_of_known_keys_only,
    ask_the_first_few,
    ask_the_ends_and_the_middle,
    lose_the_order_in_a_set,
    slice_the_dataset,
]
