"""`tdtutor export`: the stored notebooks as pages that read offline."""

import json
import posixpath
from html import escape
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import nbformat
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from tdtutor.authoring.links import local_links
from tdtutor.course import notebooks
from tdtutor.course.delivery import course_files
from tdtutor.course.files import write_whole
from tdtutor.course.manifest import Course
from tdtutor.errors import UserError
from tdtutor.lesson.grading import load_definition
from tdtutor.render import markup
from tdtutor.render.pages import page

INDEX = "index.html"
MARKER = ".tdtutor-export"

_STYLE = f"""
.prompt, .anchor-link {{ display: none; }}
.input_area {{ background: rgba(128,128,128,0.1); padding: 2px 12px; border-radius: 4px; }}
.output_wrapper {{ margin: 0.4rem 0 1rem 12px; }}
.output_error {{ {markup.tint("bad", 0.08)}; padding: 2px 12px; max-height: 26rem; overflow: auto;
  display: flex; flex-direction: column-reverse; }}
.output_error pre, .output_stream pre {{ white-space: pre-wrap; flex: none; }}
.output_error span {{ color: inherit !important; background: none !important; }}
nav {{ display: flex; gap: 1.5rem; margin: 1.5rem 0; }}
{HtmlFormatter(style="default", nobackground=True).get_style_defs(".highlight")}
@media (prefers-color-scheme: dark) {{
{HtmlFormatter(style="github-dark", nobackground=True).get_style_defs(".highlight")}
}}
"""


def export_course(course: Course, folder: Path, solutions: bool) -> Path:
    if folder.exists() and not (folder / MARKER).exists() and any(folder.iterdir()):
        raise UserError(f"{folder} holds other files. Export to a new or empty folder.")
    if folder.is_relative_to(course.folder):
        raise UserError(f"{folder} is inside the course. Export to a folder beside it.")
    material = set(course_files(course))
    pages = {name: name.removesuffix(".ipynb") + ".html" for name in course.notebooks}
    pages[course.start] = INDEX
    files: dict[str, bytes] = {}
    for name, target in pages.items():
        body = _body(course, name, solutions)
        for element, attribute in local_links(body):
            parts = urlsplit(element[attribute])
            linked = posixpath.normpath(
                posixpath.join(posixpath.dirname(name), unquote(parts.path))
            )
            if linked in material and linked not in pages:
                files[linked] = (course.folder / linked).read_bytes()
            if parts.path:
                moved = _href(pages.get(linked, linked), target)
                element[attribute] = parts._replace(path=moved).geturl()
        lesson = course.lesson_in(name)
        navigation = _navigation(course, name, pages)
        contents = _contents(course, pages, str(body)) if name == course.start else ""
        title = lesson.title if lesson else course.title
        files[target] = page(title, f"{navigation}{body}{contents}{navigation}", _STYLE).encode()

    # An earlier export's page may hold solutions that this one must not.
    marker = folder / MARKER
    earlier = marker.read_text(encoding="utf-8").splitlines() if marker.exists() else []
    for path in (folder / name for name in earlier if name not in files):
        if path.resolve().is_relative_to(folder):
            path.unlink(missing_ok=True)
    write_whole(marker, "\n".join(files).encode())
    for name, data in files.items():
        write_whole(folder / name, data)
    return folder / INDEX


def _body(course: Course, name: str, solutions: bool) -> BeautifulSoup:
    stored = notebooks.read_notebook(course.folder / name)
    notebook = nbformat.reads(json.dumps(stored), as_version=4)
    notebook.metadata.pop("widgets", None)
    notebook.cells = [
        c for c in notebook.cells if not list(notebooks.first_arguments(c, "overview"))
    ]
    for cell in notebooks.code_cells(notebook):
        if notebooks.asks_prediction(cell):
            cell["metadata"]["transient"] = {"remove_source": True}
        for output in cell["outputs"]:
            for mime in list(output.get("data", ())):
                if mime.startswith(notebooks.WIDGET_MIME_PREFIX):
                    del output["data"][mime]
        for exercise_id in filter(None, notebooks.first_arguments(cell, "exercise")):
            html = _help_html(course.exercise_file(exercise_id), solutions)
            cell["outputs"].append(nbformat.v4.new_output("display_data", {"text/html": html}))
    html, _ = HTMLExporter(template_name="basic").from_notebook_node(notebook)
    return BeautifulSoup(html, "html.parser")


def _help_html(exercise_file: Path, solutions: bool) -> str:
    definition = load_definition(exercise_file)
    parts = [
        markup.folded(f"Hint {number}", markup.line(markup.prose(hint)))
        for number, hint in enumerate(definition.hints, 1)
    ]
    if solutions:
        answer = markup.pre(definition.solution_source) + markup.prose(definition.debrief)
        parts.append(markup.folded("Solution", answer))
    return "".join(parts)


def _href(target: str, origin: str) -> str:
    return quote(posixpath.relpath(target, posixpath.dirname(origin) or "."))


def _navigation(course: Course, name: str, pages: dict[str, str]) -> str:
    if name == course.start:
        return ""
    links = [(INDEX, "Contents")]
    if lesson := course.lesson_in(name):
        at = course.lessons.index(lesson)
        links += [(pages[one.notebook], f"← {one.title}") for one in course.lessons[:at][-1:]]
        links += [(pages[one.notebook], f"{one.title} →") for one in course.lessons[at + 1 :][:1]]
    anchors = (f'<a href="{_href(to, pages[name])}">{escape(label)}</a>' for to, label in links)
    return f"<nav>{''.join(anchors)}</nav>"


def _contents(course: Course, pages: dict[str, str], start_page: str) -> str:
    """Links to whatever the start page does not link itself."""
    titles = {one.notebook: one.title for one in course.lessons} | {p: p for p in course.pages}
    items = [
        f'<li><a href="{quote(pages[name])}">{escape(title)}</a></li>'
        for name, title in titles.items()
        if f'href="{quote(pages[name])}' not in start_page
    ]
    return f"<h2>Contents</h2><ul>{''.join(items)}</ul>" if items else ""
