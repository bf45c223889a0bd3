"""Names that a library no longer has, looked up in what is installed."""

import ast
import re
import sys
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.gymnasium import layers_of
from tdtutor.adapters.objects import (
    UNKNOWN,
    attribute,
    bases_of,
    class_name,
    definer_of,
    is_a,
    members_of,
    module_of,
    package_of,
    type_name,
)
from tdtutor.adapters.syntax import name_at
from tdtutor.adapters.tensordict import declared_keys
from tdtutor.adapters.torch import class_refused_by_load
from tdtutor.adapters.torchrl import lacks_statistics
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.naming import attributes_of
from tdtutor.diagnosis.registry import Priority, rule
from tdtutor.diagnosis.rules.installed.renames import AFFIXES, NAMES
from tdtutor.diagnosis.scene import Scene, last_frame
from tdtutor.diagnosis.wording import code, keys_code, listing, quoted
from tdtutor.layout.values import children_of, is_array

# Elsewhere only a documented rename counts: a slip of the keyboard in torch is no batch bug.
_SEARCHED = ("torchrl", "tensordict", "gymnasium")
_LOOKUP_ERRORS = ("ImportError", "AttributeError")
RETIRED = re.compile("deprecat|removed|no longer", re.IGNORECASE)


class Missing(NamedTuple):
    place: str  # a module or a class
    package: str
    names: list[str]
    offered: list[str]
    owner: Any = None


def _missing_names(scene: Scene) -> Iterator[Missing]:
    frame, name = scene.user, attribute(scene.error, "name")
    if frame is None or any(each.name == "<module>" for each in scene.library):
        return
    imported = (
        [alias.name for alias in frame.node.names] if isinstance(frame.node, ast.ImportFrom) else []
    )
    if scene.raised("ModuleNotFoundError") and type(name) is str:
        package, (parent, _, last) = name.partition(".")[0], name.rpartition(".")
        yield Missing(name, package, imported[:1], [])
        yield Missing(parent, package, [last], [])
    elif scene.raised("ImportError") and type(name) is str:
        # With no source, the bytecode still says which name was being imported.
        imported = imported or [name_at(frame.code, frame.entry.tb_lasti)] * (
            frame.opname == "IMPORT_FROM"
        )
        offered = list(attributes_in(name))
        yield Missing(
            name,
            name.partition(".")[0],
            [each for each in imported if each not in offered],
            offered,
        )
    elif scene.raised("AttributeError"):
        owner = (
            scene.read(frame, frame.node.value)
            if isinstance(frame.node, ast.Attribute)
            else UNKNOWN
        )
        if owner is not UNKNOWN:
            yield from _missing_attribute(owner, frame.node.attr)  # type: ignore[union-attr]
        elif type(name) is str and name in frame.code.co_names:
            yield from _missing_attribute(attribute(scene.error, "obj"), name)


def attributes_in(module: str) -> dict[str, Any]:
    held = sys.modules.get(module)
    return vars(held) if type(held) is type(sys) else {}


def _missing_attribute(owner: Any, name: str) -> Iterator[Missing]:
    if is_a(owner, "module") and type(place := attribute(owner, "__name__")) is str:
        yield Missing(place, place.partition(".")[0], [name], list(attributes_in(place)))
        return
    cls = owner if is_a(owner, "type") else type(owner)
    library = next((base for base in bases_of(cls) if package_of(base) in NAMES), None)
    # If the attribute exists, something failed inside it. On a container it is more likely a key.
    if library is not None and not is_array(owner) and definer_of(cls, name) is None:
        offered = [
            *(member for base in bases_of(cls) for member in members_of(base)),
            *attributes_of(owner),
        ]
        if not children_of(owner) or name in NAMES[package_of(library)]:
            yield Missing(
                class_name(cls),
                package_of(library),
                [name],
                offered if library is cls else [],
                owner,
            )


@rule("api/missing-name", Priority.INTERFACE, at=_missing_names, also=_LOOKUP_ERRORS)
def missing_name(scene: Scene, missing: Missing) -> Explanation | None:
    """An import or an attribute that torchrl, tensordict or gymnasium removed, renamed or moved.

    Example:
        from torchrl.data import CompositeSpec
    """
    if missing.names == ["gym"] and not missing.place:
        cause = "`gym` is not installed. It is no longer maintained, and `gymnasium` replaces it."
        return Explanation(
            cause,
            "Check whether the code can move to `gymnasium`, whose `reset` and `step` return "
            "more values.",
            "gym",
        )
    if missing.package not in _SEARCHED or not missing.names:
        return None
    name = missing.names[0]
    for inner in layers_of(missing.owner)[1:]:
        if definer_of(type(inner), name) is not None or name in attributes_of(inner):
            cause = f"{code(name)} belongs to the inner {code(type_name(inner))}. Since gymnasium "
            cause += "1.0, wrappers do not pass attributes through."
            return Explanation(
                cause,
                f'Write `.get_wrapper_attr("{name}")`, or reach the bare env with `.unwrapped`.',
                name,
            )
    public = sorted(
        each for each in missing.offered if type(each) is str and not each.startswith("_")
    )
    is_module = missing.place.partition(".")[0] == missing.package
    if new := _replacement(missing.package, name):
        return _gone(missing, f"Use {new} in its place.")
    if is_module and (
        home := _home_of(name, missing.package) or _file_defining(name, missing.package)
    ):
        return _gone(missing, f"Write {code(f'from {home} import {name}')}.")
    close = get_close_matches(name, public, n=1, cutoff=0.8)
    return (
        _gone(missing, f"Check whether you mean {code(close[0])}, the nearest name there.")
        if close
        else None
    )


@rule("version/missing-name", Priority.INTERFACE, at=_missing_names, also=_LOOKUP_ERRORS)
def missing_elsewhere(scene: Scene, missing: Missing) -> Explanation | None:
    """A name that torch, numpy or transformers removed, and whose successor is documented.

    Example:
        np.float(3)
    """
    is_known = missing.package not in _SEARCHED and missing.names
    new = _replacement(missing.package, missing.names[0]) if is_known else None
    return _gone(missing, f"Use {new} in its place.") if new else None


def _gone(missing: Missing, fix: str) -> Explanation:
    name, *others = missing.names
    likewise = [
        f"Likewise, {code(each)} is now {new}."
        for each in others
        if (new := _replacement(missing.package, each))
    ]
    return Explanation(
        f"As installed, {code(missing.place)} has no {code(name)}.",
        fix,
        name,
        details=likewise,
    )


def _replacement(package: str, name: str) -> str | None:
    for each in ("torchrl", "tensordict") if package == "torchrl" else (package,):
        if name in NAMES.get(each, {}):
            return NAMES[each][name]
    for old, new in AFFIXES if package in _SEARCHED else ():
        renamed = name.removesuffix(old) + new
        is_match = name == old if old == "SyncDataCollector" else name.endswith(old)
        if is_match and (home := _home_of(renamed, package)):
            return f"{code(renamed)} from {code(home)}"
    return None


def _home_of(name: str, package: str) -> str | None:
    """The shortest loaded module that offers a name. torchrl handed several to tensordict."""
    for wanted in (package, "tensordict") if package == "torchrl" else (package,):
        modules = [path for path in list(sys.modules) if path.partition(".")[0] == wanted]
        homes = [path for path in modules if package_of(attributes_in(path).get(name)) in _SEARCHED]
        if homes:
            defined_in = module_of(attributes_in(homes[0])[name])
            above = [home for home in homes if f"{defined_in}.".startswith(f"{home}.")]
            return min(above or homes, key=lambda home: ("._" in home, len(home), home))
    return None


def _file_defining(name: str, package: str) -> str | None:
    """Search the package's source, since importing the rest of it would run code."""
    if type(start := attributes_in(package).get("__file__")) is not str:
        return None
    root = Path(start).parent
    definition = re.compile(rf"^(class|def) {re.escape(name)}\b".encode(), re.MULTILINE)
    for file in sorted(root.rglob("*.py")):
        text = file.read_bytes()
        if name.encode() in text and definition.search(text):
            parts = file.relative_to(root.parent).with_suffix("").parts
            return ".".join(part for part in parts if part != "__init__")
    return None


@rule("api/retired", Priority.CONTRACT, at=last_frame, also=("DeprecationWarning", "DeprecatedEnv"))
def retired(scene: Scene, frame: Frame) -> Explanation | None:
    """A class, a default or an env id that is kept only to say that it has gone.

    Example:
        gym.make("Pendulum-v0")
    """
    if frame.package not in (*_SEARCHED, "transformers") or not RETIRED.search(scene.message):
        return None
    name = (
        frame.code.co_qualname.removesuffix(".__init__").removesuffix(".__new__").rpartition(".")[2]
    )
    if not frame.conditions and (new := _replacement(frame.package, name)):
        fix = f"Use {new} in its place."
        if name.endswith("Wrapper") and "Module" in new:
            fix += " It follows the policy: `TensorDictSequential(policy, module)`."
        return Explanation(
            f"{code(name)} still exists in the installed {frame.package}, but has been retired.",
            fix,
            name,
        )
    tested = [each for each in frame.arguments if each in frame.guard] if name[0] != "_" else []
    subject = (
        f"{code(name)} no longer takes {listing([*map(code, tested)])} as given here"
        if tested
        else "This has been retired"
    )
    cause = f"{subject}. The installed {frame.package} says: {quoted(scene.message)}."
    return Explanation(
        cause,
        "Check the release notes for what replaces it, which may not behave the same.",
        tested[0] if tested else None,
    )


@rule("version/setup", Priority.CONTRACT, at=last_frame, also=("UnpicklingError",))
def missing_setup(scene: Scene, frame: Frame) -> Explanation | None:
    """A step of setting up that the installed library asks for, and older code leaves out.

    Example:
        norm = ObservationNorm(in_keys=["observation"])
        TransformedEnv(GymEnv("Pendulum-v1"), norm).reset()
    """
    if held := class_refused_by_load(scene):
        cause = (
            f"The file holds a {code(held)}, and `torch.load` now defaults to `weights_only=True`."
        )
        fix = "Check that you trust the file. If so, allow the class with "
        fix += "`torch.serialization.add_safe_globals`."
        return Explanation(cause, fix, "weights_only")
    if lacks_statistics(scene):
        keys = declared_keys(frame.owner, "in_keys")
        cause = f"The `ObservationNorm` for {keys_code(keys)} has no `loc` and `scale` yet."
        return Explanation(
            cause,
            "Check that they are passed, or that `init_stats` runs once it is part of the env.",
            keys[0] if keys else None,
        )
    return None
