"""The places in a drafted or scaffolded lesson that its author has still to write."""

import re
from collections.abc import Iterator

from tdtutor.authoring.problems import Problem, cell_name
from tdtutor.course.files import decode_source
from tdtutor.course.manifest import MANIFEST, Course, Lesson
from tdtutor.course.notebooks import Notebook, text_of
from tdtutor.render.markup import clip

TODO = "TODO(author):"
EXAMPLE_SOURCE = "An example. Put the link to your incident here."
EXAMPLE_STORY = "This is a small complete lesson."


def is_draft(notebook: Notebook) -> bool:
    return any(TODO in text_of(cell["source"]) for cell in notebook["cells"])


def unwritten_places(course: Course, lesson: Lesson, notebook: Notebook) -> Iterator[Problem]:
    texts = {f"{MANIFEST}, `source`": lesson.source}
    for index, cell in enumerate(notebook["cells"]):
        texts[cell_name(notebook, index)] = text_of(cell["source"])
    for path in filter(lambda path: path.is_file(), map(course.exercise_file, lesson.exercises)):
        texts[f"exercises/{path.name}"] = decode_source(path.read_bytes())
    for where, text in texts.items():
        for task in re.findall(rf'{re.escape(TODO)} *([^|"*\n]*)', text):
            yield Problem("todo", f"Still to write: {clip(task.strip(), 140)}", where)
    if lesson.source == EXAMPLE_SOURCE:
        # The scaffold passes as it is, until its story is replaced.
        is_example = any(EXAMPLE_STORY in text for text in texts.values())
        message = f"`source` in {MANIFEST} is still the placeholder. Give your incident's link."
        yield Problem("todo", message, is_note=is_example)
