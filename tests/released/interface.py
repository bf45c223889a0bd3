"""Describe the public interface as data. Run as a script at a release, to store it."""

import argparse
import importlib
import inspect
import json

import torch

import tdtutor
from tdtutor.cli import build_parser
from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.lesson.drills.catalogue import course_drills

# What the user docs show. Add to these before storing a release.
CHECKING = ["WrongAnswer", "case", "hints", "same", "unchanged"]
MEMBERS = {
    "check_batch": "calls findings judged",
    "check_env": "episode_ends findings steps",
    "compare": "outcome outcomes",
    "compare.outcome": "finding line status text",
    "diagnose": "errors findings notes",
    "drill": "check compare hint solution",
    "exercise": "check hint reference solution",
    "exercise.check": "passed",
    "finding": "actual cause entry expected fix key lesson line link origin picture rank rule step"
    " trail",
    "finding.line": "file function note number text",
    "predict": "choose",
    "watch": "checked findings notes",
}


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
    paths += [f"tdtutor.checking.{name}" for name in CHECKING]
    paths += ["tdtutor.load_ipython_extension", "tdtutor.unload_ipython_extension"]
    return {path: parameters(resolve(path)) for path in paths}


def results():
    """What each public function returns."""
    import gymnasium

    lesson = tdtutor.exercise("batch_dims")
    compared = tdtutor.compare(lambda variant: variant, {"one": 1})
    with tdtutor.watch() as seen:
        torch.rand(4, 1) - torch.rand(4)
    drills, _ = course_drills(load_course(builtin_folder()))
    return {
        "check_batch": tdtutor.check_batch(torch.relu, torch.rand(3, 2)),
        "check_env": tdtutor.check_env(gymnasium.make("CartPole-v1"), steps=2),
        "compare": compared,
        "compare.outcome": compared.outcome("one"),
        "diagnose": tdtutor.diagnose(ValueError()),
        "drill": tdtutor.drill(drills[0].id),
        "exercise": lesson,
        "exercise.check": lesson.check(lesson.reference),
        "finding": seen.findings[0],
        "finding.line": seen.findings[0].line,
        "predict": tdtutor.predict("Which?", ["A", "B"], answer="A", why="It is first."),
        "show": tdtutor.show(torch.ones(1)),
        "watch": seen,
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
    members, returned = {name: each.split() for name, each in MEMBERS.items()}, results()
    assert all(hasattr(returned[name], each) for name in members for each in members[name])
    print(json.dumps({"callables": callables(), "members": members, "commands": commands()}))
