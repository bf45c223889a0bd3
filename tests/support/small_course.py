"""A team's course of like lessons, so that each browser test has one of its own."""

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

PREDICTION = 'predict("What is `6 / 0` in {id}?", ["inf", "An error"], answer="An error")'
STARTER = "def double(x):\n    return x + 2\n\n\nexercise({id!r}).check(double)"
SOLVED = STARTER.replace("x + 2", "2 * x")
CHECK = """HINTS = ["Multiply."]
DEBRIEF = "Only two is doubled by adding two."


def double(x):
    return x * 2


def check(answer):
    assert answer(3) == 6, "three was not doubled"


SOLUTION, WRONG = double, [abs]
"""
FIGURE = '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="20"/>'
SYMPTOMS = """| Message or symptom | Likely cause | First thing to check |
|:--|:--|:--|
| `the {id} feed has … gaps` | A <sensor> of {id} slept | `feed.times` |
| Readings of {id} drift overnight | The clock was reset | The log's dates |"""


def write_notebook(path, cells):
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


def lesson_cells(lesson):
    def tagged(tag):
        return {"metadata": {"tags": [tag]}}

    folded = {"jupyter": {"source_hidden": True}}
    return [
        new_markdown_cell(f"# About {lesson}\n\n![A figure](figures/figure.svg)"),
        new_code_cell("import tdtutor\nfrom tdtutor import predict\n\nsix = 6"),
        new_code_cell(PREDICTION.format(id=lesson), metadata=folded | {"tags": ["pause"]}),
        new_code_cell("six / 0", **tagged("raises-exception")),
        new_markdown_cell("So it raises. **Which variant is right?**", **tagged("pause")),
        new_code_cell("seven = six + 1\nprint('seven is', seven)", metadata=folded),
        new_code_cell("from tdtutor import compare, exercise"),
        new_code_cell('compare(lambda n: f"got {n}", {"buggy": six, "fixed": seven})'),
        new_code_cell(STARTER.format(id=lesson)),
        new_markdown_cell(SYMPTOMS.format(id=lesson), **tagged("symptoms")),
    ]


def write_course(folder, lessons):
    """Lesson `x` is `x.ipynb`. The first two lessons are part one; the path is the last one."""
    for name in ("exercises", "figures"):
        (folder / name).mkdir(parents=True)
    (folder / "figures" / "figure.svg").write_text(FIGURE)
    manifest = 'format = 2\nid = "team"\ntitle = "Our <b>incidents"\npages = ["guide.ipynb"]\n'
    for number, lesson in enumerate(lessons):
        write_notebook(folder / f"{lesson}.ipynb", lesson_cells(lesson))
        (folder / "exercises" / f"{lesson}.py").write_text(CHECK)
        manifest += (
            f'[[lessons]]\nid = "{lesson}"\ntitle = "About {lesson}"\nminutes = {10 + number}\n'
            f'part = "Part {"one" if number < 2 else "two"}"\nnotebook = "{lesson}.ipynb"\n'
            f'source = "Incident"\nkind = "reproduced"\nrules = ["{lesson}/*"]\n'
        )
    manifest += f'[[paths]]\ntitle = "In a hurry"\nlessons = ["{lessons[-1]}"]\n'
    (folder / "course.toml").write_text(manifest)
    write_notebook(
        folder / "00_start_here.ipynb", [new_code_cell("import tdtutor\ntdtutor.overview()")]
    )
    table = new_markdown_cell("| Message |\n|:--|", metadata={"tags": ["generated-field-guide"]})
    write_notebook(folder / "guide.ipynb", [table])
    return folder
