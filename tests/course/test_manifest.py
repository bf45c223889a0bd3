import unicodedata

import pytest

from tdtutor.course.manifest import load_course
from tdtutor.errors import UserError

MANIFEST = """format = 1
id = "équipe"
title = "Débogage"

[[lessons]]
id = "lot"
title = "Le dernier lot, tronqué"
minutes = 10
source = "INC-1"
kind = "reproduced"
notebook = "les leçons/01_lot.ipynb"
"""


def load(folder, data):
    (folder / "course.toml").write_bytes(data)
    return load_course(folder)


@pytest.mark.parametrize(
    "data",
    [
        MANIFEST.encode("utf-8-sig"),
        MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.replace("\n", "\r").encode(),
        MANIFEST.encode("utf-16"),
        unicodedata.normalize("NFD", MANIFEST).encode(),
        MANIFEST.replace("leçons/", "leçons\\\\").encode(),
    ],
    ids=["bom", "crlf", "cr", "utf-16", "decomposed", "backslash"],
)
def test_it_loads_the_same_however_it_was_saved(tmp_path, data):
    expected = load(tmp_path, MANIFEST.encode())
    assert expected.lessons[0].title == "Le dernier lot, tronqué"
    assert load(tmp_path, data) == expected


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("minutes = 10", 'minutes = "10"', "lesson 1, field `minutes` must be a whole number"),
        ("minutes = 10", "minutes = true", "field `minutes` must be"),
        ("minutes = 10", "minutes = 0", "field `minutes` must be 1 or more"),
        ("minutes = 10", "minuets = 10", "`minuets` is unknown. Did you mean 'minutes'?"),
        ("minutes = 10", "", "field `minutes` is missing"),
        ("minutes = 10", "minutes = 10 min", "'minutes = 10 min'"),
        ("minutes = 10", 'minutes = 10\nneeds = ["lot"]', "field `needs` names 'lot'"),
        ('"reproduced"', '"reenacted"', "Did you mean 're-enacted'?"),
        ("format = 1", "format = 3", "Upgrade tdtutor"),
        ('id = "lot"', 'id = "../lot"', "field `id`"),
        ("les leçons/", "../", "leaves the course folder"),
        ("les leçons/", "/etc/", "leaves the course folder"),
        ("les leçons/", "C:/", "leaves the course folder"),
        ("les leçons/", "..\\\\", "leaves the course folder"),
        ("[[lessons]]", "[lessons]", "field `lessons`"),
        ("[[lessons]]", MANIFEST[MANIFEST.index("[[") :] + "[[lessons]]", "lesson 2, field `id`"),
    ],
)
def test_a_mistake_names_the_file_and_the_field(tmp_path, old, new, said):
    with pytest.raises(UserError, match="course.toml") as caught:
        load(tmp_path, MANIFEST.replace(old, new).encode())
    assert said in str(caught.value)


def test_a_legacy_encoding_is_not_guessed(tmp_path):
    with pytest.raises(UserError, match="line 2: not UTF-8"):
        load(tmp_path, MANIFEST.encode("cp1252"))


@pytest.mark.posix
def test_a_link_out_of_the_folder_is_refused(tmp_path):
    (tmp_path / "les leçons").symlink_to(tmp_path.parent)
    with pytest.raises(UserError, match="leaves the course folder"):
        load(tmp_path, MANIFEST.encode())


def test_a_file_name_with_decomposed_accents_is_found(tmp_path):
    on_disk = tmp_path / unicodedata.normalize("NFD", "les leçons") / "01_lot.ipynb"
    on_disk.parent.mkdir()
    on_disk.touch()
    assert (tmp_path / load(tmp_path, MANIFEST.encode()).lessons[0].notebook).exists()
