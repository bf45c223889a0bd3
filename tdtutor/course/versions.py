"""The library versions that a notebook's outputs came from, against those installed."""

from importlib import metadata

from tdtutor.course.notebooks import Notebook

LIBRARIES = ("torch", "tensordict", "torchrl", "gymnasium", "transformers", "numpy")


def installed_versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        try:
            versions[name] = metadata.version(name).partition("+")[0]
        except metadata.PackageNotFoundError:
            versions[name] = "not installed"
    return versions


def recorded_versions(notebook: Notebook) -> dict[str, str]:
    return dict(notebook["metadata"].get("tdtutor", {}).get("versions", {}))


def version_drift(recorded: dict[str, str]) -> list[str]:
    installed = installed_versions()
    return [
        f"{name} (recorded {version}, installed {installed[name]})"
        for name, version in recorded.items()
        if installed.get(name, version) != version
    ]


def versions_text(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in sorted(versions.items())) or "none"
