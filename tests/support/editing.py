"""Changing course files, as a learner or an author would."""

import json
from contextlib import contextmanager


@contextmanager
def editing(path):
    notebook = json.loads(path.read_text(encoding="utf-8"))
    yield notebook
    path.write_text(json.dumps(notebook), encoding="utf-8")


def cell_with(notebook, text):
    return next(cell for cell in notebook["cells"] if text in "".join(cell["source"]))


def rewrite_cell(path, old, new):
    with editing(path) as notebook:
        cell = cell_with(notebook, old)
        cell["source"] = "".join(cell["source"]).replace(old, new)


def rewrite_file(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")
