"""`tdtutor export`: the stored notebooks as pages that read offline."""

import os
import posixpath
from html import escape
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from pygments.formatters import HtmlFormatter

from tdtutor.authoring.export_cells import cells_html
from tdtutor.authoring.links import local_links
from tdtutor.course.delivery import course_files
from tdtutor.course.files import write_whole
from tdtutor.course.manifest import EXPORT_MARKER, Course
from tdtutor.errors import UserError
from tdtutor.render.pages import page

INDEX = "index.html"

_HERE = Path(__file__).parent
_STYLE = f"""
{_HERE.joinpath("export.css").read_text(encoding="utf-8")}
{HtmlFormatter(style="default", nobackground=True).get_style_defs(".highlight")}
@media (prefers-color-scheme: dark) {{
{HtmlFormatter(style="github-dark", nobackground=True).get_style_defs(".highlight")}
}}
"""
_SCRIPT = f"<script>{_HERE.joinpath('export.js').read_text(encoding='utf-8')}</script>"


def export_course(course: Course, folder: Path, solutions: bool) -> Path:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Export to a new or empty folder.")
    if folder.exists() and not (folder / EXPORT_MARKER).exists() and any(folder.iterdir()):
        raise UserError(f"{folder} holds other files. Export to a new or empty folder.")
    if folder.is_relative_to(course.folder):
        raise UserError(f"{folder} is inside the course. Export to a folder beside it.")
    material = set(course_files(course))
    pages = {name: name.removesuffix(".ipynb") + ".html" for name in course.notebooks}
    pages[course.start] = INDEX
    if clash := [
        name for name, target in pages.items() if target == INDEX and name != course.start
    ]:
        raise UserError(f"{clash[0]} would take the start page's place, {INDEX}. Rename it.")
    files: dict[str, bytes] = {}
    for name, target in pages.items():
        body = cells_html(course, name, solutions)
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
        html = f"{navigation}{body}{contents}{navigation}{_SCRIPT}"
        files[target] = page(title, html, _STYLE).encode()
    _replace_export(folder, files)
    return folder / INDEX


def _replace_export(folder: Path, files: dict[str, bytes]) -> None:
    """Only the files that the marker lists are the export's own."""
    marker = folder / EXPORT_MARKER
    earlier = marker.read_text(encoding="utf-8").splitlines() if marker.exists() else []
    for name in files:
        path = folder / name
        is_ours = name in earlier or not os.path.lexists(path)
        if not (is_ours and path.parent.resolve().is_relative_to(folder)):
            raise UserError(f"{path} is not the export's own. Move it, or export to a new folder.")
    # An earlier export's page may hold solutions that this one must not.
    for path in (folder / name for name in earlier if name not in files):
        if path.resolve().is_relative_to(folder):
            path.unlink(missing_ok=True)
    write_whole(marker, "\n".join(files).encode())
    for name, data in files.items():
        write_whole(folder / name, data)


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
