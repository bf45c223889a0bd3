"""What `tdtutor author check` reports."""

from dataclasses import dataclass
from textwrap import indent

from tdtutor.course.notebooks import Notebook, text_of
from tdtutor.render.markup import clip

# These say nothing against the lesson itself: its stored form is only behind.
MENDED_BY_REFRESH = {"reworded", "stale-page", "spoiler", "no-pause"}
NO_FACTS = "no-facts"


@dataclass(frozen=True)
class Problem:
    kind: str
    message: str
    cell: str = ""
    is_note: bool = False  # worth saying, but no reason to fail

    def text(self) -> str:
        text = f"{self.cell}{self.cell and ': '}{self.message}"
        return f"Note: {text}" if self.is_note else f"{text} [{self.kind}]"


@dataclass(frozen=True)
class Result:
    """For one notebook, or for the course as a whole."""

    name: str  # a lesson's id, or a file's name
    file: str
    remarks: tuple[Problem, ...]
    seconds: float = 0.0

    @property
    def problems(self) -> list[Problem]:
        return [each for each in self.remarks if not each.is_note]

    def text(self) -> str:
        where = self.name if self.name == self.file else f"{self.name} ({self.file})"
        details = [indent(problem.text(), "      ") for problem in self.remarks]
        return "\n".join([f"{'FAIL' if self.problems else 'ok':<4}  {where}", *details])


def cell_name(notebook: Notebook, index: int) -> str:
    """Counted from 1 over all cells, as in JupyterLab's status bar."""
    opening = text_of(notebook["cells"][index]["source"]).strip().partition("\n")[0]
    return f"cell {index + 1} ({clip(opening, 40)})"
