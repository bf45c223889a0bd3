"""Describe the public interface as data. Run as a script at a release, to store it."""

import argparse
import importlib
import inspect
import json

import torch

import tdtutor
from tdtutor.cli import build_parser

MODULES = ["checking", "errors", "records", "pytest_plugin", "server"]
MODULES += ["hub.host", "hub.settings", "hub.workspaces"]


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # an exception class
        return []
    return [[each.name, each.kind.name, each.default is not each.empty] for each in found]


def resolve(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def callables():
    paths = [f"tdtutor.{name}" for name in tdtutor.__all__]
    paths += ["tdtutor.cli.main", "tdtutor.diagnosis.diagnose"]
    paths += ["tdtutor.load_ipython_extension", "tdtutor.unload_ipython_extension"]
    for name in MODULES:
        module = importlib.import_module(f"tdtutor.{name}")
        paths += [
            f"{module.__name__}.{attribute}"
            for attribute, value in vars(module).items()
            if not attribute.startswith("_") and getattr(value, "__module__", "") == module.__name__
        ]
    return {path: parameters(resolve(path)) for path in paths}


def results():
    """What each public function returns."""
    import gymnasium

    lesson = tdtutor.exercise("batch_dims")
    return {
        "check_env": tdtutor.check_env(gymnasium.make("CartPole-v1"), steps=2),
        "compare": tdtutor.compare(lambda variant: variant, {"one": 1}),
        "diagnose": tdtutor.diagnose(ValueError()),
        "exercise": lesson,
        "exercise.check": lesson.check(lesson.reference),
        "predict": tdtutor.predict("Which?", ["A", "B"], answer="A", why="It is first."),
        "show": tdtutor.show(torch.ones(1)),
        "watch": tdtutor.watch(),
    }


def members():
    return {
        name: [member for member in dir(value) if not member.startswith("_")]
        for name, value in results().items()
    }


def commands(parser=None, name="tdtutor"):
    """The flags of each command, and the choices of each flag."""
    found = {name: []}
    for action in (parser or build_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, inner in action.choices.items():
                found |= commands(inner, f"{name} {command}")
        else:
            for flag in action.option_strings:
                found[name] += [flag, *(f"{flag} {choice}" for choice in action.choices or ())]
    return found


if __name__ == "__main__":
    described = {"callables": callables(), "members": members(), "commands": commands()}
    print(json.dumps(described))
