"""Break each kind of cell in real lessons, and see `tdtutor author check` name the cell.

The cells are found by their code, and the lessons are refreshed first, so that editing a lesson
does not break these tests. Each lesson takes several mutations at once, to save kernels.
"""

import ast
import re
import shutil

import pytest
from support.editing import editing

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.course.notebooks import text_of


class Lesson:
    def __init__(self, notebook, exercise_file):
        self.cells, self.exercise_file = notebook["cells"], exercise_file
        self.trees = {
            number: ast.parse(re.sub(r"(?m)^%", "pass #", text_of(cell["source"])))
            for number, cell in enumerate(self.cells, 1)
            if cell["cell_type"] == "code" and not text_of(cell["source"]).startswith("%%")
        }

    def find(self, fits):
        """The first node that fits, and the number of its cell."""
        nodes = ((at, node) for at, tree in self.trees.items() for node in ast.walk(tree))
        return next((at, node) for at, node in nodes if fits(node))

    def call(self, name, fits=lambda call: True):
        return self.find(lambda node: is_call(node, name) and fits(node))

    def replace(self, number, node, code):
        """Nothing else in the cell moves, so the change alone must be noticed."""
        lines = text_of(self.cells[number - 1]["source"]).encode().split(b"\n")
        head = lines[node.lineno - 1][: node.col_offset]
        tail = lines[node.end_lineno - 1][node.end_col_offset :]
        padded = "(" + code + "\n" * (node.end_lineno - node.lineno) + ")"
        lines[node.lineno - 1 : node.end_lineno] = [head + padded.encode() + tail]
        self.cells[number - 1]["source"] = b"\n".join(lines).decode()
        return number


def is_call(node, name):
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name


def prediction(lesson):
    number, call = lesson.call("predict")
    stored = lesson.cells[number - 1]["outputs"][-1]["data"]
    asked = next(form for mime, form in stored.items() if "prediction" in mime)
    answer = next((each.value for each in call.keywords if each.arg == "answer"), None)
    return lesson.replace(
        number, answer or call.args[2], repr(asked["options"][asked["answer"] - 1])
    )


def knob(lesson):
    def knobs(call):
        return [each.value for each in call.keywords if isinstance(each.value, ast.List)]

    number, call = lesson.call("compare", knobs)
    return lesson.replace(number, knobs(call)[0], f"{ast.unparse(knobs(call)[0])}[:-1]")


def variant(lesson):
    number, call = lesson.call("compare", lambda call: isinstance(call.args[1], ast.Dict))
    buggy, other, *_ = call.args[1].values
    return lesson.replace(number, other, ast.unparse(buggy))


def starter(lesson):
    checked, call = lesson.call("check", lambda call: isinstance(call.args[0], ast.Name))
    number, definition = lesson.find(lambda node: getattr(node, "name", "") == call.args[0].id)
    first = next(node for node in ast.walk(definition) if isinstance(node, ast.Return))
    lesson.replace(number, first.value, f"misspelt + {ast.unparse(first.value)}")
    return checked


def check(lesson):
    """The exercise's check no longer looks at what the answer returns."""
    with lesson.exercise_file.open("a", encoding="utf-8") as file:
        file.write("\ndef check(answer):\n    assert answer.__name__ == SOLUTION.__name__\n")
    return lesson.call("check")[0]


def finding(lesson):
    number, call = lesson.call("diagnose")
    return lesson.replace(number, call, f"{ast.unparse(call.func)}(ValueError())")


def plain_print(lesson):
    def is_print(node):
        return isinstance(node, ast.Expr) and is_call(node.value, "print") and not node.col_offset

    number, statement = lesson.find(is_print)
    return lesson.replace(number, statement.value, f"{ast.unparse(statement.value)} or print(1)")


@pytest.mark.parametrize(
    ("lesson_id", "mutations"),
    [
        ("last_batch", [prediction, variant, finding, check]),
        ("wrong_axis", [plain_print, knob, starter]),
    ],
)
def test_each_broken_cell_is_named(cli, tmp_path, lesson_id, mutations):
    course = load_course(shutil.copytree(builtin_folder(), tmp_path / "course"))
    entry = course.lesson(lesson_id)
    assert cli("author", "refresh", course.folder, "--lesson", lesson_id)[0] == 0
    with editing(course.folder / entry.notebook) as notebook:
        lesson = Lesson(notebook, course.exercise_file(entry.exercises[0]))
        broken = {mutate(lesson) for mutate in mutations}
    status, said = cli("author", "check", course.folder, "--lesson", lesson_id)
    named = {int(number) for number in re.findall(r"cell (\d+) \(.*nbval's Cell", said)}
    assert (status, len(broken)) == (1, len(mutations))
    # A later cell may use the broken starter.
    assert {number for number in named if number <= max(broken)} == broken, said
    assert "No result has changed" not in said
