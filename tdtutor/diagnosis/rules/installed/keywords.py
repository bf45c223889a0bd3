"""Arguments against the signatures that are installed."""

import ast
import re
from collections.abc import Iterator
from difflib import get_close_matches

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import is_a
from tdtutor.adapters.tensordict import key_in_hand, keywords_read_as_entries
from tdtutor.adapters.torchrl import OBJECTIVES
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.operations import keywords_of
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.installed.names import RETIRED
from tdtutor.diagnosis.rules.installed.renames import KEYWORDS, LOSS_GAMMA, MOVED_KEYWORDS
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.signatures import Signature, signature_of
from tdtutor.diagnosis.wording import code, count, listing
from tdtutor.layout.values import children_of
from tdtutor.layout.walking import holds_arrays

Call = tuple[Frame, Signature]


def _callee(scene: Scene, frame: Frame) -> Signature | None:
    return signature_of(scene.read(frame, frame.call.func)) if frame.call else None


def _calls(scene: Scene) -> Iterator[Call]:
    """The user's call, then the libraries' own, which may pass on what the user gave earlier."""
    return ((frame, signature) for frame in scene.tail if (signature := _callee(scene, frame)))


@rule("api/stray-keyword", Priority.INTERFACE, at=_calls, also=("DeprecationWarning",))
def stray_keyword(scene: Scene, call: Call) -> Explanation | None:
    """A keyword that the installed signature lacks, or keeps only to refuse.

    Example:
        Bounded(minimum=-2.0, maximum=2.0, shape=(3,))
    """
    frame, signature = call
    if (entries := keywords_read_as_entries(scene))[0]:
        return _keywords_as_entries(*entries)
    strays = [name for name in keywords_of(scene, frame) if _is_refused(scene, call, name)]
    strays = [name for name in strays if frame.is_user or _user_wrote(scene, name)]
    moved = [_moved(scene, signature, name) for name in strays]
    if not strays or not (signature.is_for_batches or any(moved)):
        return None
    fixes = [
        advice or _successor(scene, signature, name)
        for name, advice in zip(strays, moved, strict=True)
    ]
    cause = f"The installed {code(signature.name)} does not take {listing([*map(code, strays)])}."
    return Explanation(cause, " ".join(dict.fromkeys(fixes)), strays[0])


def _user_wrote(scene: Scene, name: str) -> bool:
    """Whether a keyword is in the user's source, as it is for `distribution_kwargs`."""
    nodes = (node for tree in scene.user_files for node in ast.walk(tree))
    return any(
        name
        in (
            getattr(node, "arg", None),
            *(getattr(k, "value", None) for k in getattr(node, "keys", ())),
        )
        for node in nodes
    )


def _is_refused(scene: Scene, call: Call, name: str) -> bool:
    (frame, signature), last = call, scene.last
    is_unknown = name not in signature.accepted
    if is_unknown and not signature.takes_any_keyword:
        return scene.raised("TypeError")
    if last is frame or last.is_user or is_a(last.owner, "TensorDictBase"):
        return False
    if not last.is_raising:  # passed along in `**kwargs`, down to a signature with no place for it
        inner = _callee(scene, last)
        is_lost = inner is not None and not inner.takes_any_keyword and name not in inner.accepted
        return scene.raised("TypeError") and is_lost and name in keywords_of(scene, last)
    leftovers = [
        children_of(scene.read(last, ast.Name(word))) for word in last.guard if "kw" in word
    ]
    if is_unknown and any(name in leftover for leftover in leftovers):
        return True
    is_checked = name in last.guard or key_in_hand(last) in ((name,), (name.removesuffix("_key"),))
    return is_checked and (is_unknown or bool(RETIRED.search(scene.message)))


def _moved(scene: Scene, signature: Signature, name: str) -> str | None:
    if signature.is_for_batches and (
        any(scene.inside(*OBJECTIVES)) or signature.name.endswith("Loss")
    ):
        if name.endswith("_key"):
            return f"Build it without {code(name)}, then call {code(f'set_keys({name[:-4]}=...)')}."
        if name == "gamma":
            return LOSS_GAMMA
    return MOVED_KEYWORDS.get((signature.name, name)) or MOVED_KEYWORDS.get(("", name))


def _successor(scene: Scene, signature: Signature, name: str) -> str:
    inner = None if scene.last.is_user else _callee(scene, scene.last)
    below = (
        [] if scene.last.is_user else [*scene.last.arguments, *(inner.accepted if inner else ())]
    )
    accepted = [each for each in dict.fromkeys([*signature.accepted, *below]) if each != name]
    in_message = (
        re.findall(r"['`]([a-z_]+)['`]", scene.message) if RETIRED.search(scene.message) else []
    )
    for new in [each for each in KEYWORDS.get(name, ()) if each in accepted] + in_message:
        if new != name:
            return f"Write {code(f'{new}=')} in place of {code(f'{name}=')}."
    return (
        _nearest(name, accepted)
        or f"Check what it was meant to set. It takes {listing([*map(code, accepted)], 8)}."
    )


def _nearest(name: str, accepted: list[str]) -> str:
    close = get_close_matches(name, accepted, n=1, cutoff=0.75)
    return (
        f"Check whether you mean {code(f'{close[0]}=')}, the nearest that it takes."
        if close
        else ""
    )


def _keywords_as_entries(strays: dict[str, object], accepted: list[str]) -> Explanation:
    name = next(iter(strays))
    cause = f"The installed `TensorDict` has no parameter {listing([*map(code, strays)])}, and "
    cause += "reads any unknown keyword as an entry."
    fix = f"Remove {code(name)}; `inspect.signature(TensorDict)` shows what is installed."
    if not name.startswith("_"):
        cause += " It cannot take entries both as a dict and as keywords."
        fix = (
            f"Move {code(name)} into the dict."
            if holds_arrays(strays[name])
            else _nearest(name, accepted) or "Check what it was meant to set."
        )
    return Explanation(cause, fix, name)


@rule(
    "api/missing-argument",
    Priority.INTERFACE,
    at=lambda scene: (c for c in _calls(scene) if c[0].is_user),
)
def missing_argument(scene: Scene, call: Call) -> Explanation | None:
    """A parameter that has become required, or keyword-only.

    Example:
        ReplayBuffer(LazyTensorStorage(100))
    """
    frame, signature = call
    assert frame.call is not None
    is_spread = any(isinstance(node, ast.Starred) for node in frame.call.args)
    is_spread |= any(
        not k.arg and not is_a(scene.read(frame, k.value), "dict") for k in frame.call.keywords
    )
    keywords = keywords_of(scene, frame)
    has_strays = not signature.takes_any_keyword and not keywords.keys() <= set(signature.accepted)
    if (
        not scene.raised("TypeError")
        or scene.last.is_raising
        or is_spread
        or has_strays
        or not signature.is_for_batches
    ):
        return None
    passed, called = len(frame.call.args), code(signature.name)
    given = {*signature.positional[:passed], *keywords}
    if passed > len(signature.positional) and not signature.takes_any_position:
        cause = f"The installed {called} takes {count(len(signature.positional), 'argument')} by "
        cause += f"position, and this call passes {passed}."
        rest = listing([code(f"{name}=") for name in signature.accepted if name not in given], 8)
        return Explanation(
            cause, f"Check which keyword each of the rest belongs to: {rest or 'it takes no more'}."
        )
    if absent := [name for name in signature.required if name not in given]:
        cause = f"The installed {called} requires {listing([*map(code, absent)])}."
        return Explanation(cause, "Check its documentation for what to pass.", absent[0])
    return None
