"""A notebook's cells as HTML for the export: folded, paused and typeset as in JupyterLab."""

import json
import re
from html import escape
from typing import Any

import nbformat
from bs4 import BeautifulSoup, Tag
from jinja2 import pass_context
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

from tdtutor.course import notebooks
from tdtutor.course.manifest import Course
from tdtutor.lesson.grading import load_definition
from tdtutor.lesson.predicting import PREDICTION_MIME
from tdtutor.render import lessons, markup

LIVE_ONLY = "live-only"
_TOGGLE = ".tdtutor-compare"

_NEEDS_A_NOTEBOOK = re.compile(
    r"shift\s*[+-]\s*(enter|return)|\bpress Hint\b|\.hint\(\)"
    r"|\brun the (last )?cell\b[^.]*\bagain\b",
    re.IGNORECASE,
)


class _MathRenderer(IPythonRenderer):
    """Writes MathML, which browsers typeset with no script and no network."""

    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return _mathml(body, "block")

    def latex_environment(self, name: str, body: str) -> str:
        return _mathml(rf"\begin{{{name}}}{body}\end{{{name}}}", "block")


class _Exporter(HTMLExporter):
    @pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        attachments = context.get("cell", {}).get("attachments", {})
        renderer = _MathRenderer(escape=False, attachments=attachments)
        return MarkdownWithMath(renderer=renderer).render(source)


def cells_html(course: Course, name: str, solutions: bool) -> BeautifulSoup:
    stored = notebooks.read_notebook(course.folder / name)
    notebook = nbformat.reads(json.dumps(stored), as_version=4)
    notebook.metadata.pop("widgets", None)
    notebook.cells = [cell for cell in notebook.cells if not _needs_a_kernel(cell)]
    for cell in notebook.cells:
        _tag_for_the_page(cell)
    for cell in notebooks.code_cells(notebook):
        for output in cell["outputs"]:
            _make_static(output.get("data", {}))
        for exercise_id in filter(None, notebooks.first_arguments(cell, "exercise")):
            html = _help_html(course, exercise_id, solutions)
            cell["outputs"].append(nbformat.v4.new_output("display_data", {"text/html": html}))
    page = _parsed(_Exporter(template_name="basic").from_notebook_node(notebook)[0])
    _drop_run_instructions(page)
    _fold(page)
    for table in page.select(".text_cell table"):
        table.wrap(page.new_tag("div", attrs={"class": "wide"}))
    stops = f".celltag_{notebooks.PAUSE}" + f", .cell:has({_TOGGLE})" * bool(course.lesson_in(name))
    for cell_html in reversed(page.select(stops)):
        _pause_after(cell_html)
    return page


def _parsed(html: str) -> BeautifulSoup:
    return BeautifulSoup(html, "html.parser")


def _needs_a_kernel(cell: notebooks.Cell) -> bool:
    return LIVE_ONLY in notebooks.tags_of(cell) or bool(
        list(notebooks.first_arguments(cell, "overview"))
    )


def _tag_for_the_page(cell: notebooks.Cell) -> None:
    """nbconvert turns each tag into a class, `celltag_` and its name."""
    folds = cell["metadata"].get("jupyter", {})
    tags = {*notebooks.tags_of(cell), *(fold for fold, is_on in folds.items() if is_on is True)}
    if notebooks.asks_prediction(cell):
        cell["metadata"]["transient"] = {"remove_source": True}
        tags.add(notebooks.PAUSE)  # older courses have no such tag
    cell["metadata"]["tags"] = sorted(tags)


def _make_static(data: dict[str, Any]) -> None:
    for mime in [mime for mime in data if mime.startswith(notebooks.WIDGET_MIME_PREFIX)]:
        del data[mime]
    if PREDICTION_MIME in data:
        data["text/html"] = _prediction_html(**data.pop(PREDICTION_MIME))
    if "text/latex" in data and "text/html" not in data:
        data["text/markdown"] = data.pop("text/latex")


def _prediction_html(question: str, options: list[str], answer: int, why: str) -> str:
    buttons = "".join(
        f'<button type="button" class="option"><b>{lessons.letter(at)}.</b> {markup.prose(option)}'
        f"<template>{lessons.reply(at, answer, why).html()}</template></button>"
        for at, option in enumerate(options)
    )
    solution = f"<b>{lessons.letter(answer)}.</b> {markup.prose(why or options[answer])}"
    fold = markup.folded("Show the answer", solution)
    reply = f'<div role="status"></div><noscript>{fold}</noscript>'
    return f'<div class="prediction">{lessons.question_heading(question)}{buttons}{reply}</div>'


def _help_html(course: Course, exercise_id: str, solutions: bool) -> str:
    definition = load_definition(course.exercise_file(exercise_id))
    parts = [
        markup.folded(f"Hint {number}", markup.line(markup.prose(hint)))
        for number, hint in enumerate(definition.hints, 1)
    ]
    if solutions:
        answer = markup.pre(definition.solution_source) + markup.prose(definition.debrief)
        parts.append(markup.folded("Solution", answer))
    note = "This page cannot run code. Work the fix out here, or check it in the notebook."
    return markup.line(markup.faint(note)) + "".join(parts)


def _mathml(latex: str, display: str) -> str:
    try:
        return convert(latex, display=display)
    except Exception:  # the converter's errors share no base class
        return f"<code>{escape(latex)}</code>"


def _drop_run_instructions(page: BeautifulSoup) -> None:
    """A list item, or a paragraph's sentence, that says how to run a cell or ask for a hint."""
    for block in page.select(".text_cell :is(li, p):not(:has(li))"):
        if not _NEEDS_A_NOTEBOOK.search(block.get_text()):
            continue
        sentences = re.split(r"(?<=[.!?])\s+", block.decode_contents())
        kept = [
            part for part in sentences if not _NEEDS_A_NOTEBOOK.search(_parsed(part).get_text())
        ]
        if block.name == "p" and kept:
            block.replace_with(_parsed(f"<p>{' '.join(kept)}</p>"))
        else:
            block.extract()


def _fold(page: BeautifulSoup) -> None:
    folds = {
        ".code_cell.celltag_source_hidden > .input": "Show the code",
        ".text_cell.celltag_source_hidden > .inner_cell": "Show the text",
        ".celltag_outputs_hidden > .output_wrapper": "Show the output",
    }
    for selector, summary in folds.items():
        for part in page.select(selector):
            part.wrap(page.new_tag("details")).insert(0, page.new_tag("summary", string=summary))


def _pause_after(cell: Tag) -> None:
    """Move all that follows into a <details>, which also opens without JavaScript."""
    rest = cell.find_next_siblings()
    if rest:
        label = "Go on without trying the states" if cell.select_one(_TOGGLE) else "Go on"
        details = _parsed(f'<details class="pause"><summary>{label}</summary></details>').contents[
            0
        ]
        assert isinstance(details, Tag)
        details.extend(rest)
        cell.insert_after(details)
