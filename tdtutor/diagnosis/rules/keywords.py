"""Arguments against the signatures that are installed."""

import ast
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from types import FunctionType
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.rules.renames import KEYWORDS, LOSS_GAMMA, MOVED_KEYWORDS
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.values import is_a
from tdtutor.diagnosis.wording import code, count, finding, listing
from tdtutor.records import Finding

_PACKAGES = ("torchrl", "tensordict", "gymnasium", "transformers")


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    is_watched: bool  # whether it belongs to a library for batched data
    positional: tuple[str, ...]
    required: tuple[str, ...]
    accepted: tuple[str, ...]  # with those of the bases that `**kwargs` may reach
    takes_any_keyword: bool
    takes_any_position: bool


def signature_of(callee: Any) -> Signature | None:
    """Read from code objects: `inspect.signature` would run descriptors."""
    if is_a(callee, "type"):
        name, bases = values.class_name(callee), values.bases_of(callee)
        functions = [values.members_of(base).get("__init__") for base in bases]
        modules = [str(vars(type)["__module__"].__get__(callee))]
    else:
        functions = [callee.__func__ if is_a(callee, "method") else callee]
        name, modules = "", []
    functions = [_unwrapped(each) for each in functions if type(each) is FunctionType]
    if not functions:
        return None
    first, accepted = functions[0], []
    for function in functions:
        accepted += _parameters(function)
        if not function.__code__.co_flags & inspect.CO_VARKEYWORDS:
            break
    names = first.__code__.co_varnames[: first.__code__.co_argcount]
    skipped = 1 if is_a(callee, "type", "method") else 0
    positional = names[skipped:]
    optional = {*names[len(names) - len(first.__defaults__ or ()) :], *(first.__kwdefaults__ or ())}
    modules.append(str(first.__module__))
    return Signature(
        name=name or first.__name__,
        is_watched=any(each.startswith((*_PACKAGES, "torch.utils.data")) for each in modules),
        positional=positional,
        required=tuple(each for each in _parameters(first) if each not in optional),
        accepted=tuple(dict.fromkeys(accepted)),
        takes_any_keyword=bool(first.__code__.co_flags & inspect.CO_VARKEYWORDS),
        takes_any_position=bool(first.__code__.co_flags & inspect.CO_VARARGS),
    )


def _unwrapped(function: FunctionType) -> FunctionType:
    for _ in range(10):
        inner = vars(function).get("__wrapped__")
        function = inner if type(inner) is FunctionType else function
    return function


def _parameters(function: FunctionType) -> list[str]:
    body = function.__code__
    names = body.co_varnames[: body.co_argcount + body.co_kwonlyargcount]
    return [name for name in names if name not in ("self", "cls")]


def _calls(scene: Scene) -> Iterator[tuple[Frame, Signature]]:
    """The user's call, then the libraries' own, which may pass on what the user gave earlier."""
    for frame in scene.tail:
        if frame.call and (signature := signature_of(frame.value(frame.call.func))):
            yield frame, signature


def stray_keyword(scene: Scene) -> Iterator[Finding]:
    """A keyword that the installed signature lacks, or keeps only to refuse."""
    if not scene.is_data_error and not scene.raised("DeprecationWarning"):
        return
    yield from _keywords_beside_a_dict(scene)
    for frame, signature in _calls(scene):
        given = list(frame.keywords())
        if not frame.is_user:
            given = [name for name in given if _user_wrote(scene, name)]
        strays = [name for name in given if _is_refused(scene, frame, signature, name)]
        moved = [_moved(scene, signature, name) for name in strays]
        if not strays or not (signature.is_watched or any(moved) or not frame.is_user):
            continue
        fixes = [
            advice or _successor_advice(scene, signature, name)
            for name, advice in zip(strays, moved, strict=True)
        ]
        called = code(signature.name)
        cause = f"The installed {called} does not take {listing([code(s) for s in strays])}."
        yield finding(cause, " ".join(dict.fromkeys(fixes)), "collate_kwargs", key=strays[0])
        return


def _user_wrote(scene: Scene, name: str) -> bool:
    """Whether a keyword is in the user's source, as it is for `distribution_kwargs`."""
    return any(
        name in (getattr(node, "arg", None), getattr(node, "value", None))
        for tree in scene.user_files
        for node in ast.walk(tree)
    )


def _is_refused(scene: Scene, frame: Frame, signature: Signature, name: str) -> bool:
    last, is_unknown = scene.last, name not in signature.accepted
    if is_unknown and not signature.takes_any_keyword:
        return scene.raised("TypeError")
    if last is frame or last.is_user:
        return False
    if not last.is_raising:
        # Passed along in `**kwargs`, down to a signature that has no place for it.
        inner = signature_of(last.value(last.call.func)) if last.call else None
        is_closed = inner is not None and not inner.takes_any_keyword
        is_lost = inner is not None and is_closed and name not in inner.accepted
        return scene.raised("TypeError") and is_lost and name in last.keywords()
    guard = last.guard
    leftovers = [values.children_of(last.get(word)) for word in guard if "kw" in word]
    if is_unknown and any(name in leftover for leftover in leftovers):
        return not is_a(last.owner, "TensorDictBase")
    in_hand = last.get("key")
    is_checked = name in guard or (type(in_hand) is str and name in (in_hand, f"{in_hand}_key"))
    return (
        is_checked and (is_unknown or _is_retirement(last)) and not is_a(last.owner, "TensorDict")
    )


def _raise_text(frame: Frame) -> str:
    """The library's source for its `raise`, with any named message filled in."""
    if not frame.is_raising or frame.node is None:
        return ""
    words = sorted(syntax.words_in(frame.node))
    return " ".join([*words, *(t for word in words if type(t := frame.scope.get(word)) is str)])


def _is_retirement(frame: Frame) -> bool:
    return bool(re.search("deprecat|removed|no longer", _raise_text(frame), re.IGNORECASE))


def _moved(scene: Scene, signature: Signature, name: str) -> str | None:
    if any(scene.inside("LossModule", "ValueEstimatorBase")) or signature.name.endswith("Loss"):
        if name.endswith("_key") and signature.is_watched:
            role = name.removesuffix("_key")
            return f"Build it without {code(name)}, then call {code(f'set_keys({role}=...)')}."
        if name == "gamma" and signature.is_watched:
            return LOSS_GAMMA
    return MOVED_KEYWORDS.get((signature.name, name)) or MOVED_KEYWORDS.get(("", name))


def _successor_advice(scene: Scene, signature: Signature, name: str) -> str:
    accepted = [*signature.accepted]
    if not scene.last.is_user:
        accepted += scene.last.arguments
        if scene.last.call and (inner := signature_of(scene.last.value(scene.last.call.func))):
            accepted += inner.accepted
    accepted = [each for each in dict.fromkeys(accepted) if each != name]
    quoted = re.findall(r"['`]([a-z_]+)['`]", _raise_text(scene.last))
    successors = [each for each in KEYWORDS.get(name, ()) if each in accepted]
    successors += get_close_matches(name, accepted, n=1, cutoff=0.75)
    successors += [each for each in quoted if each != name]
    if successors:
        return f"Write {code(f'{successors[0]}=')} in place of {code(f'{name}=')}."
    return f"Remove {code(name)}. It takes {listing([code(each) for each in accepted], 8)}."


def _keywords_beside_a_dict(scene: Scene) -> Iterator[Finding]:
    """`TensorDict` reads any keyword it does not know as an entry."""
    for frame in scene.library:
        if frame.name != "__init__" or not is_a(frame.owner, "TensorDictBase"):
            continue
        strays = list(values.children_of(frame.get("kwargs")))
        is_both = frame.is_raising and "source" in frame.guard
        if is_both and "kwargs" in frame.outer_guards:
            clash = "It cannot take entries both as a dict and as keywords."
        elif strays and str(frame.get("key")).startswith("_") and frame.get("key") in strays:
            strays, clash = [frame.get("key")], "That entry has no batch axes."
        else:
            continue
        if not strays:
            continue
        name, close = strays[0], get_close_matches(strays[0], frame.arguments, n=1, cutoff=0.75)
        if close:
            fix = f"Write {code(f'{close[0]}=')} in place of {code(f'{name}=')}."
        elif values.holds_arrays(frame.get("kwargs")[name]):
            fix = f"Move {code(name)} into the dict."
        else:
            fix = f"Remove {code(name)}; `inspect.signature(TensorDict)` shows what is installed."
        cause = (
            f"The installed `TensorDict` has no parameter {listing([code(s) for s in strays])}, "
            f"and reads any unknown keyword as an entry. {clash}"
        )
        yield finding(cause, fix, "collate_kwargs", key=name)


def missing_argument(scene: Scene) -> Iterator[Finding]:
    """A parameter that has become required, or keyword-only."""
    if not scene.raised("TypeError") or scene.user is None or scene.last.is_raising:
        return
    frame, signature = next(_calls(scene), (None, None))
    if frame is not scene.user or not frame.call or not signature or not signature.is_watched:
        return
    if any(isinstance(node, ast.Starred) for node in frame.call.args):
        return
    if any(k.arg is None and not is_a(frame.value(k.value), "dict") for k in frame.call.keywords):
        return
    passed, called = len(frame.call.args), code(signature.name)
    given = {*signature.positional[:passed], *frame.keywords()}
    if passed > len(signature.positional) and not signature.takes_any_position:
        by_name = [code(f"{n}=") for n in signature.accepted if n not in given]
        cause = (
            f"The installed {called} takes {count(len(signature.positional), 'argument')} by "
            f"position, and this call passes {passed}."
        )
        fix = f"Pass the rest by keyword: {listing(by_name, 8)}." if by_name else "Remove the rest."
        yield finding(cause, fix, "collate_kwargs")
    elif absent := [name for name in signature.required if name not in given]:
        cause = f"The installed {called} requires {listing([code(name) for name in absent])}."
        fix = f"Pass {listing([code(f'{name}=...') for name in absent])}."
        yield finding(cause, fix, "collate_kwargs", key=absent[0])


def changed_default(scene: Scene) -> Iterator[Finding]:
    """`torch.load` began to refuse arbitrary classes in torch 2.6."""
    if scene.last.module == "torch._weights_only_unpickler" and "full_path" in scene.last.locals:
        held = code(scene.last.get("full_path").rpartition(".")[2])
        cause = f"The file holds a {held}, and `torch.load` now defaults to `weights_only=True`."
        fix = (
            "Allow the class with `torch.serialization.add_safe_globals`, or pass "
            "`weights_only=False` if you trust the file."
        )
        yield finding(cause, fix, "collate_kwargs", key="weights_only")


def unset_alternatives(scene: Scene) -> Iterator[Finding]:
    """Parameters whose default was withdrawn, so that one of them must now be given."""
    frame = scene.last
    if frame.package not in _PACKAGES or not _is_retirement(frame):
        return
    unset = [name for name, held in frame.arguments.items() if name in frame.guard and held is None]
    if unset and frame.guard <= set(unset):
        called = code(frame.code.co_qualname.removesuffix(".__init__"))
        cause = f"The installed {called} has no default for {listing([*map(code, unset)])}."
        fix = "Pass " + " or ".join(code(f"{name}=...") for name in unset) + "."
        yield finding(cause, fix, "collate_kwargs", key=unset[0])
