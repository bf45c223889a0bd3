from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup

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
        assert not soup.find_all(["script", "link"])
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
