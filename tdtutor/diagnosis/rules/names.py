"""Names that a library no longer has, looked up in what is installed."""

import ast
import re
import sys
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tdtutor.diagnosis import syntax, values
from tdtutor.diagnosis.rules.renames import AFFIXES, NAMES
from tdtutor.diagnosis.scene import Frame, Scene
from tdtutor.diagnosis.wording import code, finding
from tdtutor.records import Finding

# Elsewhere only a documented rename counts: a slip of the keyboard in torch is no batch bug.
_SEARCHED = ("torchrl", "tensordict", "gymnasium")


def missing_name(scene: Scene) -> Iterator[Finding]:
    """An import or an attribute that was removed, renamed or moved."""
    missing = _failed_import(scene) or _failed_attribute(scene)
    if missing is None:
        return
    place, package, name, offered = missing
    if name == "gym" and not place:
        cause = "`gym` is not installed. It is no longer maintained, and `gymnasium` replaces it."
        yield finding(cause, "Write `import gymnasium as gym`.", "collate_kwargs", key=name)
    elif advice := _advice(place, package, name, offered):
        cause = f"{code(place)} has no {code(name)} in {_release(package)}."
        extras = [f"Likewise, {other}" for other in _other_imports(scene, package, name)]
        yield finding(cause, advice, "collate_kwargs", extras=extras, key=name)


def _release(package: str) -> str:
    version = values.state_of(sys.modules.get(package)).get("__version__")
    number = re.match(r"\d+\.\d+", str(version))
    return f"{package} {number[0]}" if number else f"the installed {package}"


def _failed_import(scene: Scene) -> tuple[str, str, str, list[str]] | None:
    if not scene.raised("ImportError") or scene.user is None:
        return None
    module = values.attribute(scene.error, "name")
    if type(module) is not str or any(frame.name == "<module>" for frame in scene.library):
        return None
    package, node = module.partition(".")[0], scene.user.node
    imported = [alias.name for alias in node.names] if isinstance(node, ast.ImportFrom) else []
    if scene.raised("ModuleNotFoundError"):
        if package not in sys.modules:
            return ("", package, module, []) if module == "gym" else None
        if imported and _advice(module, package, imported[0], []):
            return module, package, imported[0], []
        parent, _, name = module.rpartition(".")
        return parent, package, name, []
    offered = list(values.state_of(sys.modules.get(module)))
    absent = [name for name in imported or _imported_by(scene.user) if name not in offered]
    return (module, package, absent[0], offered) if absent else None


def _imported_by(frame: Frame) -> list[str]:
    """With no source, the bytecode still says which name was being imported."""
    if frame.opname != "IMPORT_FROM":
        return []
    return [syntax.name_at(frame.code, frame.step.tb_lasti)]


def _other_imports(scene: Scene, package: str, name: str) -> Iterator[str]:
    node = scene.user.node if scene.user else None
    if isinstance(node, ast.ImportFrom) and node.module in sys.modules:
        offered = list(values.state_of(sys.modules[node.module]))
        for alias in node.names:
            is_absent = alias.name != name and alias.name not in offered
            if is_absent and (new := _replacement(package, alias.name)):
                yield f"{code(alias.name)} is now {new}."


def _failed_attribute(scene: Scene) -> tuple[str, str, str, list[str]] | None:
    if not scene.raised("AttributeError") or scene.user is None:
        return None
    owner, name = failed_attribute(scene)
    if values.is_a(owner, "module"):
        place = values.state_of(owner)["__name__"]
        return place, place.partition(".")[0], name, list(values.state_of(owner))
    cls = owner if values.is_a(owner, "type") else type(owner)
    library = [base for base in values.bases_of(cls) if values.package_of(base) in NAMES]
    if not library or values.is_tensor(owner) or values.is_a(owner, "ndarray"):
        return None
    package = values.package_of(library[0])
    offered = [member for base in values.bases_of(cls) for member in values.members_of(base)]
    if name in offered:
        return None  # the attribute exists, and something failed inside it
    if values.children_of(owner) and name not in NAMES[package]:
        return None  # more likely a key than a method
    offered += values.attributes_of(owner)
    return values.class_name(cls), package, name, offered if library[0] is cls else []


def failed_attribute(scene: Scene) -> tuple[Any, str]:
    """The object and the name of the attribute that the user's line asked for."""
    node = scene.user.node if scene.user else None
    name = values.attribute(scene.error, "name")
    if scene.user and isinstance(node, ast.Attribute):
        owner = scene.user.value(node.value)
        if owner is not values.UNKNOWN:
            return owner, node.attr
    if type(name) is str and scene.user and name in scene.user.code.co_names:
        return values.attribute(scene.error, "obj"), name
    return values.UNKNOWN, ""


def _advice(place: str, package: str, name: str, offered: list[str]) -> str | None:
    if new := _replacement(package, name):
        return f"In its place, use {new}."
    if package not in _SEARCHED:
        return None
    is_module = place.partition(".")[0] == package
    if is_module and (home := _home_of(name, package) or _file_defining(name, package)):
        return f"It lives in {code(home)}: write {code(f'from {home} import {name}')}."
    public = sorted(each for each in offered if type(each) is str and not each.startswith("_"))
    if close := get_close_matches(name, public, n=1, cutoff=0.8):
        return f"The nearest name there is {code(close[0])}."
    return None


def _replacement(package: str, name: str) -> str | None:
    family = ("torchrl", "tensordict") if package == "torchrl" else (package,)
    for each in family:
        if name in NAMES.get(each, {}):
            return NAMES[each][name]
    if package not in _SEARCHED:
        return None
    for old, new in AFFIXES:
        renamed = name.removesuffix(old) + new
        if old == "SyncDataCollector" and name != old:
            continue  # `MultiSyncDataCollector` kept its `Sync`
        if name.endswith(old) and (home := _home_of(renamed, package)):
            return f"{code(renamed)} from {code(home)}"
    return None


def _home_of(name: str, package: str) -> str | None:
    """The shortest loaded module that offers a name. torchrl handed several to tensordict."""
    for wanted in (package, "tensordict") if package == "torchrl" else (package,):
        homes = [
            path
            for path, module in list(sys.modules.items())
            if path.partition(".")[0] == wanted and (held := values.state_of(module).get(name))
            if values.package_of(held) in _SEARCHED
        ]
        if homes:
            defined_in = values.state_of(sys.modules[homes[0]])[name].__module__
            above = [home for home in homes if f"{defined_in}.".startswith(f"{home}.")]
            return min(above or homes, key=lambda home: ("._" in home, len(home), home))
    return None


def _file_defining(name: str, package: str) -> str | None:
    """Search the package's source, since importing the rest of it would run code."""
    root = Path(values.state_of(sys.modules[package])["__file__"]).parent
    definition = re.compile(rf"^(class|def) {re.escape(name)}\b".encode(), re.MULTILINE)
    for file in sorted(root.rglob("*.py")):
        text = file.read_bytes()
        if name.encode() in text and definition.search(text):
            parts = file.relative_to(root.parent).with_suffix("").parts
            return ".".join(part for part in parts if part != "__init__")
    return None


def retired_class(scene: Scene) -> Iterator[Finding]:
    """A class or function that is kept only to say that it has gone."""
    frame = scene.last
    if frame.package not in NAMES or not frame.is_raising or len(frame.ancestry) < 2:
        return
    function = frame.ancestry[-2]
    if not isinstance(function, ast.FunctionDef) or scene.raised("NotImplementedError"):
        return
    before = function.body[: function.body.index(frame.node)]  # type: ignore[arg-type]
    if any(not isinstance(each, ast.Import | ast.ImportFrom | ast.Expr) for each in before):
        return
    name = frame.code.co_qualname.removesuffix(".__init__").removesuffix(".__new__")
    name = name.rpartition(".")[2]
    new = _replacement(frame.package, name) or _named_successor(frame, name)
    if new:
        fix = f"In its place, use {new}."
        if name.endswith("Wrapper") and "Module" in new:
            fix += " It follows the policy: `TensorDictSequential(policy, module)`."
        cause = f"{code(name)} still exists in {_release(frame.package)}, but has been retired."
        yield finding(cause, fix, "collate_kwargs", key=name)


def _named_successor(frame: Frame, name: str) -> str | None:
    """A class that the library's own `raise` statement names, and that really exists."""
    assert frame.node is not None
    text = " ".join(sorted(syntax.words_in(frame.node)))
    if not re.search("deprecat|removed", text, re.IGNORECASE):
        return None
    for word in re.findall(r"\b[A-Z][a-z]+[A-Z]\w+|\b[a-z]+_\w+", text):
        if word != name and (home := _home_of(word, frame.package)):
            return f"{code(word)} from {code(home)}"
    return None
