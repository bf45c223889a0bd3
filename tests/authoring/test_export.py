from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from support.editing import rewrite_cell
from support.lab import open_browser

from tdtutor.course.manifest import builtin_folder, load_course


def page(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def test_the_built_in_course_reads_offline(cli, tmp_path):
    assert cli("export", tmp_path)[0] == 0
    linked = {link["href"] for link in page(tmp_path / "index.html").find_all("a")}
    for lesson in load_course(builtin_folder()).lessons:
        assert lesson.notebook.replace(".ipynb", ".html") in linked
    for path in tmp_path.glob("*.html"):
        soup = page(path)
        assert not soup.select("script[src], link")
        assert "Shift+Enter" not in soup.text
        assert "task.hint()" not in soup.text
        for target in [tag["src"] for tag in soup.find_all(src=True)]:
            assert target.startswith("data:") or (tmp_path / target).is_file()
        for target in [urlsplit(tag["href"]) for tag in soup.find_all(href=True)]:
            assert target.scheme or (tmp_path / unquote(target.path)).exists()


def test_every_variant_shows_and_solutions_only_on_request(cli, course, tmp_path):
    def text(*flags):
        assert cli("export", tmp_path / "site", "--course", course, *flags)[0] == 0
        return page(tmp_path / "site" / "01_first.html").text

    assert "return table - table.mean(0)" in text("--solutions")
    plain = text()
    assert "return table - table.mean(0)" not in plain
    assert "answer=" not in plain
    assert "wrong fix, against buggy" in plain
    assert "the mean of ones came out as [0.75" in plain
    assert not list((tmp_path / "site").rglob("*.py"))


def test_it_overwrites_nobodys_files(cli, course, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "holds other files" in cli("export", tmp_path, "--course", course)[1]
    assert (tmp_path / "index.html").read_text() == "mine"
    assert "is a file" in cli("export", tmp_path / "index.html", "--course", course)[1]

    # A file of the user's, put into an earlier export, under a name that the next one needs.
    site = tmp_path / "site"
    assert cli("export", site, "--course", course)[0] == 0
    for folder in (site, course):
        (folder / "notes.txt").write_text(folder.name, encoding="utf-8")
    rewrite_cell(course / "01_first.ipynb", "[All lessons]", "[Notes](notes.txt) [All lessons]")
    assert "not the export's own" in cli("export", site, "--course", course)[1]
    assert (site / "notes.txt").read_text() == "site"


@pytest.fixture
def export_with(cli, course, tmp_path):
    """Exports the course with these cells at the top of its lesson, and gives that page's path."""

    def export(*cells):
        lesson = nbformat.read(course / "01_first.ipynb", as_version=4)
        lesson.cells[:0] = cells
        nbformat.write(lesson, course / "01_first.ipynb")
        assert cli("export", tmp_path / "site", "--course", course)[0] == 0
        return tmp_path / "site" / "01_first.html"

    return export


def test_maths_is_typeset_but_code_and_broken_maths_stay_text(export_with):
    text = r"Take $\frac{a}{b}$ and `$x$`, or $a^1^2 <b$." + "\n\n$$\\sum_i x_i$$"
    cell = page(export_with(nbformat.v4.new_markdown_cell(text))).select_one(".text_cell")
    assert [math["display"] for math in cell.select("math")] == ["inline", "block"]
    assert cell.select("mfrac")
    assert [code.text for code in cell.select("code")] == ["$x$", "a^1^2 <b"]


def test_what_needs_a_kernel_is_left_out(export_with):
    text = page(
        export_with(
            nbformat.v4.new_markdown_cell("Press **Shift+Enter** on `a.b`. It fails on purpose."),
            nbformat.v4.new_markdown_cell("When all pass, run the cell under *Data* again."),
            nbformat.v4.new_markdown_cell("See the panel.", metadata={"tags": ["live-only"]}),
        )
    ).text
    assert "It fails on purpose." in text
    assert "Press" not in text and "When all pass" not in text
    assert "See the panel." not in text


def test_a_lesson_unfolds_and_toggles_offline_on_a_phone(export_with):
    path = export_with(
        nbformat.v4.new_code_cell("secret = 1", metadata={"jupyter": {"source_hidden": True}}),
        nbformat.v4.new_markdown_cell("Which is it?", metadata={"tags": ["pause"]}),
    )
    with open_browser() as browser:
        tab = browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
        tab.goto(path.as_uri())

        def shows(text):
            return text in tab.locator("body").inner_text()

        assert shows("Which is it?") and not shows("secret") and not shows("Seven rows")
        tab.get_by_text("Go on").first.click()
        assert shows("Seven rows") and not shows("Find the cause") and not shows("neither pads")
        tab.get_by_role("button", name="Four").click()
        assert shows("You chose A. It is B") and shows("Find the cause")

        tab.get_by_text("Go on", exact=True).locator("visible=true").click()
        cells = tab.locator(".map button")
        assert cells.all_inner_texts() == ["?", "?", "?", "✗", "?", "?"]
        assert shows("✗ Raises") and not shows("against buggy")
        tab.get_by_role("button", name="wrong fix").click()
        assert shows("the mean of ones came out as [0.75") and not shows("✗ Raises")
        cells.nth(1).press("Enter")
        assert shows("fixed, against buggy") and shows("✓ Runs")
        assert not shows("The same mistake")
        assert tab.locator(".choice [aria-pressed=true]").all_inner_texts() == ["fixed", "8"]
        cells.nth(0).click()
        assert shows("The same mistake")
        tab.get_by_role("button", name="Reveal all").click()
        assert cells.all_inner_texts() == ["✓", "✓", "✓", "✗", "✓", "⚠"]
        assert cells.nth(0).evaluate("cell => cell === document.activeElement")
        assert tab.evaluate("document.documentElement.scrollWidth") <= 390
        tab.reload()
        tab.get_by_label("Show everything").check()
        assert shows("The same mistake")

        tab = browser.new_page(java_script_enabled=False)
        tab.goto(path.as_uri())
        tab.get_by_text("Go on").first.click()
        assert not shows("neither pads")
        while (folds := tab.locator("details:not([open]) > summary:visible")).count():
            folds.first.click()
        assert shows("neither pads") and shows("✗ Raises") and shows("came out as [0.75")
