"""Where a draft runs: in a folder and a home of its own, without the author's environment."""

import os
import re
import shutil
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tdtutor.authoring.unwritten import is_draft
from tdtutor.course.delivery import course_files
from tdtutor.course.manifest import Course
from tdtutor.course.notebooks import Notebook

# What Python and the numeric libraries need in order to start, and to compute as they do outside.
_KEPT = re.compile(
    r"PATH|PATHEXT|PYTHON(PATH|HOME|UTF8|NOUSERSITE|HASHSEED)|(DY)?LD_\w+|LANG|LC_\w+"
    r"|CONDA_PREFIX|VIRTUAL_ENV|SYSTEMROOT|SYSTEMDRIVE|WINDIR|COMSPEC|PROCESSOR_\w+"
    r"|(OMP|MKL|KMP|OPENBLAS)_\w+|CUDA_(VISIBLE_DEVICES|HOME|PATH)"
)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


@contextmanager
def isolated() -> Iterator[Path]:
    """Gives an empty folder to work in. Its parent holds all that a new process may write."""
    import matplotlib

    with scratch_folder() as root:
        for name in ("work", "home", "tmp"):
            (root / name).mkdir()
        # Without its list of fonts, matplotlib makes one and says so in the cell's output.
        (root / "matplotlib").mkdir()
        for fonts in Path(matplotlib.get_cachedir()).glob("fontlist*.json"):
            shutil.copy(fonts, root / "matplotlib")
        environment = {
            **{name: value for name, value in os.environ.items() if _KEPT.fullmatch(name)},
            **dict.fromkeys(("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(root / "home")),
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(root / "tmp")),
            "MPLCONFIGDIR": str(root / "matplotlib"),
            "PYTHONUSERBASE": site.getuserbase(),
            "USERNAME": "author",  # torch names a cache after the user, and fails without one.
        }
        with patch.dict(os.environ, environment, clear=True):
            yield root / "work"


def copy_course(course: Course, folder: Path) -> None:
    for name in course_files(course):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(course.folder / name, folder / name)


@contextmanager
def folder_to_run(course: Course, notebook: Notebook) -> Iterator[Path]:
    """The course's folder or, for a draft, an isolated copy of it."""
    if not is_draft(notebook):
        yield course.folder
        return
    with isolated() as folder:
        copy_course(course, folder)
        yield folder
