"""The results of `tdtutor author check`, for a CI system."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from tdtutor.authoring.problems import Result
from tdtutor.course.files import check_output, write_through
from tdtutor.render.markup import printable


def check_junit_path(path: Path) -> None:
    check_output(path, "--junit-xml", "a JUnit XML file", r"\s*(<\?xml[^>]*>\s*)?<testsuites?\b")


def write_junit(path: Path, results: Sequence[Result]) -> None:
    """One test case for each notebook, and one for the course as a whole."""
    counts = {"tests": str(len(results)), "failures": str(sum(bool(r.problems) for r in results))}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="tdtutor author check")
    for result in results:
        names = {"classname": _xml_text(result.file), "name": _xml_text(result.name)}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.2f}")
        if result.problems:
            details = _xml_text("\n".join(problem.text() for problem in result.problems))
            headline, kind = details.partition("\n")[0], result.problems[0].kind
            ElementTree.SubElement(case, "failure", message=headline, type=kind).text = details
    write_through(path, ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _xml_text(raw: str) -> str:
    """Spell out what XML cannot hold: control characters, U+FFFE and U+FFFF."""
    return printable(raw).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
