"""Entries that disagree, and so cannot be stacked, concatenated, padded or collated.

One search finds the odd entry. The setting decides which rule reports it, since the likely cause
and the lesson differ: the steps of an env, the samples of a loader, rows that are ragged by nature.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import prod
from operator import ne
from typing import Any

from tdtutor.adapters.objects import UNKNOWN, Shape, is_a, items_of
from tdtutor.adapters.tensordict import key_in_hand
from tdtutor.adapters.torch import is_loading, rows_being_fetched
from tdtutor.adapters.torchrl import COLLECTORS
from tdtutor.diagnosis.conflicts import (
    BatchSizeConflict,
    CallConflict,
    Conflict,
    DtypeConflict,
    KeyConflict,
    Pattern,
    ShapeConflict,
    TypeConflict,
    leaf_conflicts,
)
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.joins import COLLATES, PADS, Disagreement, Join, disagreement, joins
from tdtutor.diagnosis.naming import attributes_of, key_holding, name_of, place_of, surroundings
from tdtutor.diagnosis.reading import MOST_ITEMS
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import code, describe, field_words, keys_code, mismatch_words
from tdtutor.layout.values import children_of, is_array, shape_of
from tdtutor.layout.walking import leaves_of, lookup
from tdtutor.records import KeyPath, Mismatch

_MOST_REPORTED = 5


def _any_join(scene: Scene) -> list[Join]:
    return joins(scene)[:1]


@rule("rollout/unlike-steps", Priority.ENTRIES, at=_any_join, also=("AttributeError",))
def unlike_steps(scene: Scene, _: Join) -> Explanation | None:
    """Steps that differ at some key, in an env, a collector or a plain stack of TensorDicts.

    Example:
        steps = [TensorDict(depth=torch.zeros(size)) for size in (2, 2, 3, 2)]
        torch.stack(steps)
    """
    advice = "Compare what reset, step and an episode's end return; `check_env` finds the step."
    return _explanation(scene, "steps", advice if _is_in_env(scene) else "")


@rule("sample/unlike-samples", Priority.ENTRIES, at=_any_join, also=("AttributeError",))
def unlike_samples(scene: Scene, _: Join) -> Explanation | None:
    """Samples of one batch that differ in keys, type, shape or device.

    Example:
        samples = [{"mask": torch.zeros(shape)} for shape in ([8, 8], [3, 8, 8], [8, 8])]
        next(iter(DataLoader(samples, batch_size=3)))
    """
    return _explanation(scene, "samples")


@rule("ragged/unlike-lengths", Priority.ENTRIES, at=_any_join, also=("AttributeError",))
def unlike_lengths(scene: Scene, _: Join) -> Explanation | None:
    """Rows whose lengths vary, where one dense tensor is asked for.

    Example:
        replies = lazy_stack([TensorDict(tokens=torch.arange(length)) for length in (7, 8)])
        replies["tokens"]
    """
    found = disagreement(scene)
    advice = "If it is, pad it and keep a mask, or keep the entries in a list or a `lazy_stack`."
    if found and found.join.name == "lazy":
        advice = "If it is, read it with `get(key, as_list=True)`, `as_nested_tensor=True`, or "
        advice += "`as_padded_tensor=True` and a mask."
    elif found and found.join.name in PADS:
        advice = "Only one dim is padded: the first, or the one that tensordict's `pad_dim` names."
    elif _is_tokenizing(scene):
        advice = "If it is, it needs `padding=True` or, for labels, a collator that pads them, "
        advice += "such "
        advice += "as `DataCollatorForSeq2Seq`."
    return _explanation(scene, "lengths", advice)


@rule("last-batch/short-entry", Priority.ENTRIES, at=_any_join)
def short_entry(scene: Scene, _: Join) -> Explanation | None:
    """The results of several batches, of which only the last is shorter or has lost its dim.

    Example:
        losses = [batch * 2 for batch in DataLoader(torch.rand(10), batch_size=4)]
        torch.stack(losses)
    """
    return _explanation(scene, "last")


@rule("batch-size/unlike-entries", Priority.ENTRIES, at=_any_join, also=("AttributeError",))
def unlike_entries(scene: Scene, _: Join) -> Explanation | None:
    """Tensors whose dims do not line up, or TensorDicts of different batch sizes.

    Example:
        positions, energy = torch.rand(8, 3), torch.rand(8)
        torch.cat([positions, energy], dim=-1)
    """
    return _explanation(scene, "plain")


def _is_in_env(scene: Scene) -> bool:
    return any(scene.inside("EnvBase", "VectorEnv", *COLLECTORS))


def _is_tokenizing(scene: Scene) -> bool:
    names = ("tokenization", "collator", "feature_extraction")
    return any(
        f.package == "transformers" and any(n in f.module for n in names) for f in scene.library
    )


def _sizes(shape: str) -> list[int]:
    return [int(size) if size != "*" else -1 for size in re.findall(r"\d+|\*", shape)]


def _setting(scene: Scene, join: Join, mismatch: Mismatch) -> str:
    odd, usual = _sizes(mismatch.actual), _sizes(mismatch.expected)
    is_size = mismatch.aspect in ("shape", "batch_size")
    is_length = is_size and len(odd) == len(usual)
    if is_length and (join.name == "lazy" or join.name in PADS or _is_tokenizing(scene)):
        return "lengths"
    if _is_in_env(scene):
        return "steps"
    if is_loading(scene) or join.name in COLLATES:
        return "samples"
    is_last = is_size and mismatch.entry == mismatch.total - 1 and mismatch.differing == 1
    if is_last and not mismatch.path and not isinstance(join.node, ast.List | ast.Tuple):
        is_short = is_length and odd[1:] == usual[1:] and odd < usual and join.free_axis is None
        if is_short or (odd == usual[1:] and join.free_axis == 0 and mismatch.total > 2):
            return "last"
    is_plain_stack = join.free_axis is None and not isinstance(join.node, ast.List | ast.Tuple)
    if is_length and is_plain_stack and not mismatch.has_majority and sorted(odd) != sorted(usual):
        return "lengths"
    return "steps" if mismatch.path and mismatch.aspect != "batch_size" else "plain"


def _explanation(scene: Scene, setting: str, advice: str = "") -> Explanation | None:
    found = disagreement(scene)
    if found is None or _setting(scene, found.join, found.mismatches[0]) != setting:
        return None
    first, *others = (
        _one(scene, found, each, setting, advice) for each in found.mismatches[:_MOST_REPORTED]
    )
    noun = "member" if found.join.name == "lazy" else "entry"
    picture = replace(found.lineup, mismatches=tuple(found.mismatches), noun=noun)
    return replace(first, picture=None if found.join.shapes_only else picture, others=others)


def _one(
    scene: Scene, found: Disagreement, mismatch: Mismatch, setting: str, advice: str
) -> Explanation:
    join, noun = found.join, "member" if found.join.name == "lazy" else "entry"
    odd, usual = join.entries[mismatch.entry], join.entries[mismatch.reference]
    path = join.path + mismatch.path or _source_key(scene, join, odd)
    listed, subject = name_of(scene, join.held, join.node), field_words(path)
    nodes: Any = getattr(join.node, "elts", ())
    nodes = nodes if len(nodes) == len(join.entries) else [None] * len(join.entries)
    keys = [] if mismatch.path else [key_holding(scene, each) for each in (odd, usual)]
    place = f"{noun} {mismatch.entry}"
    if keys and (nodes[0] or (all(keys) and keys[0] != keys[1])):  # as in `cat([a, b])`
        one, other = (
            name_of(scene, join.entries[at], nodes[at])
            for at in (mismatch.entry, mismatch.reference)
        )
        verb = {"shape": "has shape", "device": "is on device"}.get(mismatch.aspect)
        facts = (
            [f"{verb} {mismatch.actual}", f"{verb} {mismatch.expected}"]
            if verb
            else [f"is {describe(each)}" for each in (odd, usual)]
        )
        cause, key, place = (
            f"{one.text} {facts[0]}, but {other.text} {facts[1]}.",
            one.key,
            one.text,
        )
    elif (
        listed.text
        and not join.path
        and subject
        and (mismatch.path or path[-1] not in re.findall(r"\w+", listed.text))
    ):
        cause, key = f"In {listed.text}, {mismatch_words(subject, mismatch, noun)}", path
    else:
        whole = listed.text if listed.text and not join.path else subject or "the data"
        cause, key = mismatch_words(whole, mismatch, noun), path or listed.key
    return Explanation(
        cause,
        " ".join(
            filter(None, [_what_to_check(join, mismatch, setting, place, bool(advice)), advice])
        ),
        key,
        mismatch.entry,
        mismatch.expected,
        mismatch.actual,
        details=[
            *_details(scene, join, mismatch),
            *([] if mismatch.path else surroundings(scene, cause)),
        ],
        conflicts=_conflicts(found, mismatch, setting),
    )


def _conflicts(found: Disagreement, mismatch: Mismatch, setting: str) -> list[Conflict]:
    """The odd entry first. Without a majority, either may be the wrong one."""
    join, (odd, usual) = found.join, found.leaves(mismatch)
    if mismatch.aspect == "presence":
        lacking = mismatch.entry if mismatch.actual == "missing" else mismatch.reference
        return [KeyConflict(join.entries[lacking], mismatch.path)]
    # Entries that the call lists one by one play different parts, so they do not vote.
    has_vote = mismatch.has_majority and not isinstance(join.node, ast.List | ast.Tuple)
    sides: list[Conflict] = []
    for value, other, is_odd in ((odd, usual, True), (usual, odd, False)):
        vote = is_odd if has_vote else None
        if mismatch.aspect == "dtype":
            sides.append(DtypeConflict(value, is_odd=vote))
        elif mismatch.aspect == "batch_size":
            sides.append(BatchSizeConflict(value, is_odd=vote))
            sides += leaf_conflicts(value, _free(shape_of(other), join), vote)
        elif mismatch.aspect == "shape":
            held = UNKNOWN if join.shapes_only else value
            sides.append(
                ShapeConflict(
                    held, shape_of(value) or (), _free(shape_of(other), join), is_odd=vote
                )
            )
        else:
            sides.append(TypeConflict(value, is_odd=vote))
    if setting == "lengths" and len(found.lineup.columns) > 2:
        return [CallConflict()]  # The lengths vary by nature, so no entry is the wrong one.
    if join.name == "cat" and len(join.entries) == 2:
        first, second = (shape_of(each) or () for each in join.entries)
        if len(first) == len(second) and sum(map(ne, first, second)) == 1:
            sides.append(CallConflict())  # It would work along that dim.
    return sides


def _free(shape: Shape | None, join: Join) -> Pattern:
    """The shape with any size along the dim on which entries may differ."""
    sizes = shape or ()
    free = None if join.free_axis is None or not sizes else join.free_axis % len(sizes)
    return tuple(None if dim == free else size for dim, size in enumerate(sizes))


def _what_to_check(join: Join, mismatch: Mismatch, setting: str, place: str, is_brief: bool) -> str:
    odd, usual = _sizes(mismatch.actual), _sizes(mismatch.expected)
    if setting == "lengths":
        return (
            f"Check whether its length is meant to vary. If not, find the code that made {place}."
        )
    if setting == "last" and len(odd) < len(usual):
        return (
            "Check for a bare `squeeze()`, which removes the batch dim of a last batch of one row."
        )
    if setting == "last":
        return (
            "Check whether the last entry is a short batch. If so, join the rows with "
            "`torch.cat`; padding would add false rows."
        )
    check = f"Find the code that made {place}, and why it differs."
    if not mismatch.has_majority:
        check = "Check which form is right, and find the code that made the other."
    if mismatch.aspect == "presence":
        return f"{check} A default value would pass for real data."
    if mismatch.aspect not in ("shape", "batch_size"):
        return check
    if len(odd) != len(usual) and join.free_axis is None and prod(odd) != prod(usual):
        return f"{check} The number of values differs too, so no reshape will do."
    if len(odd) != len(usual):
        return f"{check} A dim was added or lost, which padding cannot fix."
    if sorted(odd) == sorted(usual):
        return f"{check} The dims look swapped; a `reshape` would fit, and scramble the values."
    if join.free_axis is not None:
        return f"{check} Padding or cutting one to fit would hide the fault."
    return check if is_brief else f"{check} Pad, with a mask, only if its size is meant to vary."


def _details(scene: Scene, join: Join, mismatch: Mismatch) -> Iterator[str]:
    odd, usual = join.entries[mismatch.entry], join.entries[mismatch.reference]
    dataset, rows = rows_being_fetched(scene)
    if len(rows) == len(join.entries) and type(rows[mismatch.entry]) is int:
        yield f"That is `dataset[{rows[mismatch.entry]}]`."
    if join.free_axis is not None and mismatch.aspect in ("shape", "batch_size"):
        yield f"{code(join.name)} lets only dim {join.free_axis} differ."
    if "*" in mismatch.actual:
        yield "The `*` marks rows of different lengths within that entry."
    if mismatch.has_majority and mismatch.reference > max(mismatch.entry, 1):
        yield f"It changes at entry {mismatch.reference}."
    leaf = lookup(odd, mismatch.path)
    for name, held in attributes_of(dataset).items() if is_array(leaf) else ():
        if id(leaf) in map(id, items_of(held, MOST_ITEMS) or ()):
            yield f"It comes from the dataset's {code(name)}."
    if mismatch.actual == "missing" and (spare := leaves_of(odd).keys() - leaves_of(usual).keys()):
        yield f"That entry has {keys_code(sorted(spare))} instead."
    if not mismatch.path and mismatch.aspect == "batch_size":
        yield f"They hold {keys_code(leaves_of(odd), 4)}."


def _source_key(scene: Scene, join: Join, odd: Any) -> KeyPath:
    """The key that bare entries were taken from, in the records that the user still holds."""
    if isinstance(join.node, ast.List | ast.Tuple):
        return ()
    keys = [
        key_in_hand(frame) for frame in reversed(scene.library) if frame.package == "transformers"
    ]
    if path := key_holding(scene, join.held) or next(filter(None, keys), ()):
        return path
    address = place_of(odd)[0]
    for name, field in (
        islice(_fields_in_reach(scene, join), MOST_ITEMS)
        if is_array(odd) or is_a(odd, "list")
        else ()
    ):
        if field is odd or (address and address == place_of(field)[0]):
            return (name,)
    return key_holding(scene, odd)


def _fields_in_reach(scene: Scene, join: Join) -> Iterator[tuple[str, Any]]:
    for held in (held for frame in scene.user_frames for held in frame.variables.values()):
        for record in [] if held is join.held else items_of(held, 2_000) or [held]:
            # A record with no fields counts towards the limit too.
            yield from (children_of(record) or attributes_of(record) or {"": None}).items()
