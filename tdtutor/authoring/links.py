"""Links from a Markdown cell to other files of the course."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup
from nbconvert.filters import markdown2html_mistune

from tdtutor.course.notebooks import read_notebook, text_of
from tdtutor.errors import UserError


def local_links(page: BeautifulSoup) -> Iterator[tuple[Any, str]]:
    """Each element that points at a file and not at the web, with the attribute that does."""
    for attribute in ("href", "src"):
        for element in page.select(f"[{attribute}]"):
            is_own_anchor = "anchor-link" in element.get_attribute_list("class")
            parts = urlsplit(str(element[attribute]))
            if not (is_own_anchor or parts.scheme or parts.netloc):
                yield element, attribute


def broken_links(markdown: str, notebook: Path, course_folder: Path) -> Iterator[str]:
    for element, attribute in local_links(_parsed(markdown)):
        link = unquote(element[attribute])
        parts = urlsplit(element[attribute])
        target = Path(os.path.normpath(notebook.parent / unquote(parts.path)))
        target = target if parts.path else notebook
        if not target.resolve().is_relative_to(course_folder):
            yield f"The link {link} leaves the course folder, so learners will not have it."
        elif not target.exists():
            yield f"The link {link} points at no file. Mend the link, or add the file."
        elif parts.fragment and unquote(parts.fragment) not in _anchors(target):
            yield f"The link {link} points at no heading. Write the heading with - for each space."


def _parsed(markdown: str) -> BeautifulSoup:
    return BeautifulSoup(
        markdown2html_mistune(markdown.replace("attachment:", "a:")), "html.parser"
    )


def _anchors(path: Path) -> set[str]:
    try:
        cells = read_notebook(path)["cells"]
    except UserError:
        return set()
    pages = [_parsed(text_of(cell["source"])) for cell in cells if cell["cell_type"] == "markdown"]
    return {unquote(str(element["id"])) for page in pages for element in page.find_all(id=True)}
