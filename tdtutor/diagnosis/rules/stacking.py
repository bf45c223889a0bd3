"""Entries that cannot be stacked, concatenated, padded or collated."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import prod
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.joins import (
    COLLATES,
    PADS,
    Join,
    fillers,
    joins_of,
    lined_up,
)
from tdtutor.diagnosis.provenance import (
    key_holding,
    name_of,
    trail,
)
from tdtutor.diagnosis.rules.gym_api import reset_pair_as_observation
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.values import is_a, items_of
from tdtutor.diagnosis.wording import code, describe, finding, key_code, keys_code
from tdtutor.records import Finding, KeyPath, Lineup, Mismatch, as_key

_MOST_REPORTED = 5
_KINDS = {"int": "an int", "float": "a float", "str": "a str"}


def unlike_entries(scene: Scene) -> Iterator[Finding]:
    if not scene.is_data_error and not scene.raised("AttributeError"):
        return
    for join in joins_of(scene):
        lineup, fatal = lined_up(scene, join)
        if not fatal:
            continue
        if fatal[0].aspect == "kind" and (pair := list(reset_pair_as_observation(scene))):
            yield from pair
            return
        for mismatch in fatal[:_MOST_REPORTED]:
            shown = replace(lineup, mismatches=tuple(fatal)) if mismatch is fatal[0] else None
            yield _explain(scene, join, mismatch, shown)
        return


def mismatch_words(subject: str, mismatch: Mismatch, noun: str = "entry") -> str:
    """One disagreement as a sentence. `subject` names what disagrees."""
    odd, agreeing = f"{noun} {mismatch.entry}", mismatch.total - mismatch.differing
    rest = f"{noun} {mismatch.reference}"
    if mismatch.has_majority:
        rest = f"{agreeing} of the {mismatch.total}" if mismatch.differing > 1 else "all the others"
    if mismatch.aspect == "presence":
        return f"{subject} is {mismatch.actual} in {odd}, but {mismatch.expected} in {rest}."
    verb = {"kind": "is", "device": "is on device", "batch_size": "has batch_size"}.get(
        mismatch.aspect, f"has {mismatch.aspect}"
    )
    actual, expected = (_KINDS.get(text, text) for text in (mismatch.actual, mismatch.expected))
    return f"{subject} {verb} {actual} in {odd}, but {expected} in {rest}."


def _explain(scene: Scene, join: Join, mismatch: Mismatch, picture: Lineup | None) -> Finding:
    odd = join.entries[mismatch.entry]
    path = join.path + mismatch.path or _source_key(scene, join, odd)
    listed = name_of(scene, join.held, join.node)
    compared = () if mismatch.path else (mismatch.entry, mismatch.reference)
    keys = [key_holding(scene, join.entries[at]) for at in compared]
    is_spelled_out = len(getattr(join.node, "elts", ())) == len(join.entries)
    is_positional = bool(path) and all(part.isdigit() for part in path)
    subject = f"item {'.'.join(path)}" if is_positional else key_code(path) if path else ""
    # As `[row["x"] for row in rows]` does, and `examples` does not.
    spells_key = not mismatch.path and bool(path) and path[-1] in re.findall(r"\w+", listed.text)
    noun = "member" if join.name == "lazy" else "entry"
    noun = "sub-env" if any(scene.inside("VectorEnv")) else noun
    if not mismatch.path and (is_spelled_out or (all(keys) and keys[0] != keys[1])):
        cause, path, subject = _named_entry_words(scene, join, mismatch), keys[0], ""
    elif subject and listed.text and not spells_key and not join.path:
        cause = f"In {listed.text}, {mismatch_words(subject, mismatch, noun)}"
    else:
        is_named_in_full = listed.text and (not path or spells_key) and not join.path
        whole = listed.text if is_named_in_full else subject or "the data"
        cause = mismatch_words(whole, mismatch, noun)
    own_name = getattr(join.node, "elts", [])[mismatch.entry] if is_spelled_out else None
    fix, lesson = _remedy(scene, join, mismatch, "it" if is_positional else subject or "it")
    is_taught = mismatch.aspect != "device" or lesson != "batch_dims"
    return finding(
        cause,
        fix,
        lesson if is_taught else None,
        extras=_context(scene, join, mismatch, is_positional),
        key=as_key(path) or getattr(own_name, "id", listed.key),
        entry=mismatch.entry,
        expected=mismatch.expected,
        actual=mismatch.actual,
        picture=picture and replace(picture, noun=noun),
    )


def _named_entry_words(scene: Scene, join: Join, mismatch: Mismatch) -> str:
    """For `cat([a, b])`, where each entry has a name of its own."""
    nodes = getattr(join.node, "elts", [])
    nodes = nodes if len(nodes) == len(join.entries) else [None] * len(join.entries)
    odd, usual = (
        name_of(scene, join.entries[at], nodes[at]).text
        for at in (mismatch.entry, mismatch.reference)
    )
    if mismatch.aspect == "device":
        return f"{odd} is on device {mismatch.actual}, but {usual} is on {mismatch.expected}."
    first, second = join.entries[mismatch.entry], join.entries[mismatch.reference]
    return f"{odd} is {describe(first)}, but {usual} is {describe(second)}."


def _source_key(scene: Scene, join: Join, odd: Any) -> KeyPath:
    """The key that bare entries were taken from, in the dicts that the user still holds."""
    if isinstance(join.node, ast.List | ast.Tuple):
        return ()
    if path := key_holding(scene, join.held):
        return path
    for frame in reversed(scene.library):
        if frame.package == "transformers" and (path := values.as_path(frame.get("key", "k"))):
            return path
    if not values.is_array(odd) and items_of(odd) is None:
        return ()
    address = values.address_of(odd)
    for path, leaf in islice(_fields_in_reach(scene, join), values.MOST_ITEMS):
        if leaf is odd or (address and address == values.address_of(leaf)):
            return path
    return key_holding(scene, odd)


def _fields_in_reach(scene: Scene, join: Join) -> Iterator[tuple[KeyPath, Any]]:
    for frame in scene.user_frames:
        for held in frame.variables.values():
            records = [] if held is join.held else values.first_items(held, 2_000) or [held]
            for record in records:
                # A record with no fields counts towards the limit too.
                yield from (values.leaves_of(record) or _own_fields(record) or {(): None}).items()


def _own_fields(record: Any) -> dict[KeyPath, Any]:
    if is_a(record, "module", "type", "function") or values.is_array(record):
        return {}
    return {(name,): held for name, held in values.children_of(values.state_of(record)).items()}


def _context(scene: Scene, join: Join, mismatch: Mismatch, is_positional: bool) -> Iterator[str]:
    if join.free_axis is not None and mismatch.aspect in ("shape", "batch_size"):
        yield f"{code(join.name.strip('_'))} lets only axis {join.free_axis} differ."
    if "*" in mismatch.actual:
        yield "The `*` marks rows of different lengths within that entry."
    if mismatch.has_majority and mismatch.reference > max(mismatch.entry, 1):
        yield f"It changes at entry {mismatch.reference}."
    if fetcher := scene.running("fetch"):
        rows = items_of(fetcher.get("possibly_batched_index")) or []
        if len(rows) == len(join.entries) and type(rows[mismatch.entry]) is int:
            yield f"That is `dataset[{rows[mismatch.entry]}]`."
        dataset = values.state_of(fetcher.owner).get("dataset")
        if is_positional and (returned := returned_item(dataset, int(mismatch.path[0]))):
            yield f"`__getitem__` returns {returned} there."
        odd = join.entries[mismatch.entry]
        odd = (items_of(odd) or [odd])[int(mismatch.path[0])] if is_positional else odd
        yield from held_by(dataset, odd)
    if not mismatch.path or is_positional:
        if scene.user and join.node is not None:
            yield from (f"Earlier: {code(made)}." for made in fillers(scene.user, join.node))
        else:
            yield from trail(scene)
    elif mismatch.aspect == "presence" and mismatch.actual == "missing":
        held = values.leaves_of(join.entries[mismatch.entry]).keys()
        if spare := held - values.leaves_of(join.entries[mismatch.reference]).keys():
            yield f"That entry has {keys_code(sorted(spare))} instead."
    if not mismatch.path and mismatch.aspect == "batch_size":
        yield f"They hold {keys_code(values.leaves_of(join.entries[mismatch.entry]), 4)}."


def held_by(dataset: object, array: object) -> Iterator[str]:
    for name, held in values.state_of(dataset).items() if values.is_array(array) else ():
        if id(array) in map(id, items_of(held) or ()):
            yield f"It comes from the dataset's {code(name)}."


def returned_item(dataset: object, position: int) -> str:
    method = values.attribute(dataset, "__getitem__")
    if not is_a(method, "method") or values.package_of(method.__func__) == "torch":
        return ""
    for node in ast.walk(syntax.function_tree(method.__func__.__code__)):
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
            return code(node.value.elts[position])
    return ""


def _remedy(scene: Scene, join: Join, mismatch: Mismatch, it: str) -> tuple[str, str]:
    in_env = any(scene.inside("EnvBase", "BaseCollector", "VectorEnv"))
    in_loader = bool(scene.running("fetch", *COLLATES)) or any(scene.inside("_BaseDataLoaderIter"))
    lesson = "collector_stacking" if in_env else "odd_sample" if in_loader else "batch_dims"
    if lesson == "batch_dims" and mismatch.path and mismatch.aspect != "batch_size":
        lesson = "collector_stacking"  # it teaches how to find the key that will not stack
    if any(scene.inside("VectorEnv")):
        return (
            f"Make every `reset` and `step` return {it} as `observation_space` says.",
            "env_specs",
        )
    if mismatch.aspect == "presence" and in_env:
        return (
            f"Write {it} on every step and after every reset, and declare it in the spec.",
            lesson,
        )
    if mismatch.path[:1] == ("collector",) and mismatch.aspect == "shape":
        fix = "The collector writes this key, not the env. Whatever renews it when an episode ends "
        return fix + "must keep its shape.", lesson
    if mismatch.aspect == "presence":
        fix = f"Give every entry the same keys: fill {it} with a default, or drop it from all."
        return fix + ("" if in_loader else " A `lazy_stack` can hold unlike keys."), lesson
    if mismatch.aspect == "kind":
        if "None" in (mismatch.actual, mismatch.expected):
            return "Filter out the entries with None first, or put a placeholder there.", lesson
        return f"Convert {it} to the same type in every entry.", lesson
    if mismatch.aspect == "device":
        return f"Create {it} on {mismatch.expected} everywhere, or move it with `.to(...)`.", lesson
    if mismatch.aspect == "dtype":
        return f"Create {it} with one dtype, or convert it with `.to(...)`.", lesson
    if join.name == "lazy" and len(_sizes(mismatch.actual)) != len(_sizes(mismatch.expected)):
        fix = f"The number of axes differs, which padding cannot mend. Give {it} the same axes "
        return fix + "where it is made. `get(key, as_list=True)` shows the pieces.", lesson
    if join.name == "lazy":
        fix = (
            "Read it with `get(key, as_list=True)`, `as_padded_tensor=True` or "
            "`as_nested_tensor=True`. Keep the stack lazy, or pad it to one shape."
        )
        return fix, "lazy_stack_tokens"
    if in_env:
        fix = f"Make {it} keep one shape on every step: after `_reset`, in `_step` and when an "
        return fix + "episode ends. `check_env` finds the step where it changes.", lesson
    if any(frame.package == "transformers" for frame in scene.library):
        fix = f"Pad {it} to one length: pass `padding=True`, or for labels use a collator that "
        return fix + "pads them, such as `DataCollatorForSeq2Seq`.", "lazy_stack_tokens"
    if join.name in PADS:
        fix = "Put the axis that varies first, or choose it with tensordict's `pad_dim`."
        return fix, "lazy_stack_tokens"
    return _shape_remedy(join, mismatch, it, in_loader, lesson)


def _sizes(shape: str) -> list[str]:
    return [size for size in shape.strip("[]").split(", ") if size]


def _elements(sizes: list[str]) -> int:
    return prod(int(size) for size in sizes if size.isdigit())


def _shape_remedy(
    join: Join, mismatch: Mismatch, it: str, in_loader: bool, lesson: str
) -> tuple[str, str]:
    odd, usual = _sizes(mismatch.actual), _sizes(mismatch.expected)
    is_last = mismatch.entry == mismatch.total - 1 and mismatch.differing == 1 and not in_loader
    is_last = is_last and not isinstance(join.node, ast.List | ast.Tuple)  # those are no batches
    if is_last and mismatch.total > 2 and odd == usual[1:] and join.free_axis == 0:
        fix = "A bare `squeeze()` removes the batch axis of a last batch of one row. Name the axis"
        return f"{fix}, as in `squeeze(-1)`.", "last_batch"
    if len(odd) != len(usual) and _elements(odd) != _elements(usual):
        fix = "The number of values differs too, so no reshape will do. Find what the extra axis "
        return fix + f"holds, and convert {it} to one form where it is made.", lesson
    if len(odd) != len(usual):
        return (
            f"Give {it} the same axes everywhere, with `unsqueeze`, `squeeze` or `reshape`.",
            lesson,
        )
    if join.free_axis is not None:
        return (
            "Make the other axes agree, by padding or reshaping, or join along another `dim`.",
            lesson,
        )
    if Counter(odd) == Counter(usual):
        return f"The axes are swapped: transpose {it} to the same order everywhere.", lesson
    if is_last and odd[1:] == usual[1:] and odd[0].isdigit() and int(odd[0]) < int(usual[0]):
        fix = "If the last entry is a short batch, join with `torch.cat`, which allows that. If "
        return fix + "these are sequences, pad them with `pad_sequence`.", "last_batch"
    if in_loader:
        return f"Bring {it} to one shape in the dataset, or pad it in a `collate_fn`.", lesson
    fix = f"Bring {it} to one shape. If lengths really vary, use `pad_sequence`, `torch.cat` or "
    return fix + "a `lazy_stack`.", lesson if mismatch.has_majority else "lazy_stack_tokens"
