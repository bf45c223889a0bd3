"""Draft a lesson's notebook from an incident. The story is left to its author, at marked places."""

import re
from collections.abc import Iterator
from textwrap import indent

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tdtutor.authoring.generated import SYMPTOMS
from tdtutor.authoring.incident import Incident
from tdtutor.authoring.marking import marker_code
from tdtutor.authoring.questions import question_about
from tdtutor.authoring.refreshing import RAISES
from tdtutor.authoring.scripts import Statement, joined
from tdtutor.authoring.trials import Run
from tdtutor.authoring.unwritten import TODO
from tdtutor.course.notebooks import PAUSE
from tdtutor.pasted import explain

SOURCE = f"{TODO} give the link to the incident."
CELL_LINES = 14

Cells = Iterator[NotebookNode]

_WATCH = """\
{seed_all}(0)
with tdtutor.watch() as watched:
    {call}
watched"""

_DIAGNOSE = """\
{seed_all}(0)
try:
    with tdtutor.watch():
        {call}
except Exception as error:
    found = tdtutor.diagnose(error)
found"""

_AGAINST_THE_FIX = """\
def {name}(version):
    {seed_all}(0)
    expected = {printed_by}({new})
    {seed_all}(0)
    lines = {printed_by}({given})
    assert lines == expected, "\\n".join(lines)
    return "\\n".join(lines)"""


def drafted_notebook(incident: Incident, lesson_id: str, title: str, start_page: str) -> str:
    story = f"{TODO} tell what the program was for, what went wrong, and what it cost."
    cells = [
        _prose(f"# {title}", "*10 minutes · reproduced*", story),
        new_code_cell(_set_up(incident)),
        *_program(incident, lesson_id),
        *_search(incident),
        *_exercise(incident, lesson_id),
        *_diagnosis(incident),  # A finding names the line and the edit, so it comes after.
        *_comparison(incident),
        _take_away(incident),
        _prose(f"[All lessons]({start_page})"),
    ]
    return nbformat.writes(new_notebook(cells=cells))


def _set_up(incident: Incident) -> str:
    settings = {}
    if incident.trials.buggy.warned or incident.trials.fixed.warned:
        settings["warnings"] = 'warnings.simplefilter("ignore")'
    if incident.mentions("torchrl"):
        settings["logging"] = 'logging.getLogger("torchrl").setLevel("WARNING")'
    if incident.mentions(r"argparse|\bargv\b"):
        settings["sys"] = "del sys.argv[1:]"
    imports = incident.imports(*settings, *["contextlib", "io"] * incident.is_silent)
    start = "\n".join([*settings.values(), f"{incident.seed_all}(0)"])
    return f"{imports}\n\nimport tdtutor\n\n\n{incident.seeder()}\n\n\n{start}"


def _program(incident: Incident, lesson_id: str) -> Cells:
    run, question = incident.trials.buggy, question_about(incident.trials)
    statements = [each for each in incident.buggy.statements if not each.is_import]
    reached = [each for each in statements if each.node.lineno <= question.line]
    *before, asked = reached or statements[:1]
    after = statements[len(before) + 1 :]
    if not incident.is_silent:
        before += [each for each in after if each in incident.pair.shared]
    yield _prose("## The program", f"{TODO} say what the code below is meant to do.")
    yield from (new_code_cell(_quiet(group, run)) for group in _groups(before))
    # The pause hides the cell itself.
    yield _prose("Then comes this:", _block(asked.text))
    yield new_code_cell(question.code(lesson_id))
    if incident.is_silent:
        yield from (new_code_cell(_quiet(group, run)) for group in [[asked], *_groups(after)])
        right = _block("\n".join(incident.trials.fixed.printed.splitlines()[-20:]))
        yield _prose("Nothing raised, but that is wrong. Once fixed, the program prints:", right)
        return
    yield new_code_cell(asked.text, metadata={"tags": [RAISES]})
    for found in explain(f"{run.error}: {run.message}")[:1]:
        if found.is_quoted:
            yield _prose(f"**What the message says.** {found.means}")


def _search(incident: Incident) -> Cells:
    yield _prose(
        "## Find the cause",
        f"{TODO} give the clues that led you to it, one at a time, and stop short of the fix.",
    )


def _diagnosis(incident: Incident) -> Cells:
    run, old = incident.run, incident.old
    yield _prose("**Try the exercise first. What follows gives it away.**", tag=PAUSE)
    yield _prose("## What the tools see")
    if incident.pair.unit:
        yield _prose(f"`{run}` repeats the program, with the version of `{old}` that it is given.")
        yield new_code_cell(incident.driver())
    else:
        yield _prose(f"`{old}` is the same program as a function, so that it can run again.")
        yield new_code_cell(f"{incident.version(old, is_fixed=False)}\n\n\n{incident.driver()}")
    if incident.is_silent:
        yield _prose("`watch` looks for the silent faults that it knows, which are not all.")
    else:
        yield _prose("`watch` records the run, so that `diagnose` can follow the values back.")
    tool = _WATCH if incident.is_silent else _DIAGNOSE
    yield new_code_cell(tool.format(seed_all=incident.seed_all, call=f"{run}({old})"))


def _exercise(incident: Incident, lesson_id: str) -> Cells:
    mine, task = incident.mine, incident.free_name("task")
    demand = (
        f"The check runs the program, and compares its {incident.evidence} with the fixed one's."
        if incident.evidence
        else f"{TODO} the check sees only that the program runs. Give it a result to compare."
    )
    original = f"`{incident.old}`" if incident.pair.unit else "the program, as a function"
    copy = f"`{mine}` is a copy of {original}. Fix it, and run the cell."
    yield _prose("## Exercise", f"{copy} {demand}")
    check = f'{task} = tdtutor.exercise("{lesson_id}")\n{task}.check({mine})'
    yield new_code_cell(f"{incident.version(mine, is_fixed=False)}\n\n\n{check}")


def _comparison(incident: Incident) -> Cells:
    yield _prose("## The fix")
    yield new_code_cell(incident.version(incident.new, is_fixed=True))
    driver, blocks, version = incident.run, [], "version"
    if incident.pair.unit and incident.trials.batch:
        marked = incident.free_name("marked")
        version = f"{marked}(version)"
        yield _prose(f"`{marked}` tells tdtutor which arguments are the batch.")
        yield new_code_cell(marker_code(incident.pair.unit[1], marked, incident.trials.batch))
        driver = incident.free_name("run_marked")
        blocks = [f"def {driver}(version):\n    return {incident.run}({version})"]
    if incident.is_silent:
        driver = incident.free_name("against_the_fix")
        judge = _AGAINST_THE_FIX.format(name=driver, given=version, **vars(incident))
        blocks = [incident.print_catcher(), judge]
    yield _prose(
        f"{TODO} say why this is the fix. To show when the bug hides, give `{driver}` a "
        "parameter and `compare` a knob."
    )
    call = f'tdtutor.compare({driver}, {{"buggy": {incident.old}, "fixed": {incident.new}}})'
    yield new_code_cell("\n\n\n".join([*blocks, call]))


def _take_away(incident: Incident) -> NotebookNode:
    # The message's first words, up to anything that a table cannot hold, without its numbers.
    opening = re.match(r"[^`|\n\\\x1b]{0,90}(?![^\s`|\\\x1b])", incident.trials.buggy.message)
    words = " ".join(opening[0].split()) if opening else ""
    quoted = re.sub(r"-?\d+(?:(?:, |x)-?\d+)*", "…", words)
    symptom = f"`{quoted}`" if quoted else f"{TODO} describe the symptom."
    return _prose(
        "## Take away",
        f"{TODO} state one rule that would have prevented this.",
        "| Message or symptom | Likely cause | First thing to check |\n|:--|:--|:--|\n"
        f"| {symptom} | {TODO} name the cause. | {TODO} name one thing to check. |",
        tag=SYMPTOMS,
    )


def _prose(*paragraphs: str, tag: str = "") -> NotebookNode:
    return new_markdown_cell("\n\n".join(paragraphs), metadata={"tags": [tag]} if tag else {})


def _block(text: str) -> str:
    return indent(text, "    ")


def _groups(statements: list[Statement]) -> list[list[Statement]]:
    """Short cells, in which definitions stand apart from the lines that run."""
    groups: list[list[Statement]] = []
    for each in statements:
        is_alike = groups and groups[-1][-1].is_definition == each.is_definition
        if is_alike and joined([*groups[-1], each]).count("\n") < CELL_LINES:
            groups[-1].append(each)
        else:
            groups.append([each])
    return groups


def _quiet(statements: list[Statement], run: Run) -> str:
    """A cell would display its last value, which a script does not, and it may hold an address."""
    *first, last = statements
    return joined([*first, last.led_by("_ =") if last.node.lineno in run.valued else last])
