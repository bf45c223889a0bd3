"""One JupyterLab and one page for each module, on a course with the module's `LESSONS`."""

from types import SimpleNamespace

import pytest
from support.lab import Lab, open_browser, serve
from support.small_course import write_course


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    course = write_course(folder / "course", request.module.LESSONS)
    # Under a prefix, as on a Hub.
    served = serve(folder, "--course", str(course), base_url="/user/learner1")
    with open_browser() as browser, served as (address, token):
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        crashes = []
        page.on("pageerror", lambda error: crashes.append(error.stack or ""))
        page.goto(f"{address}/?token={token}")
        lab = Lab(page)
        lab.wait_for("00_start_here.ipynb")
        yield SimpleNamespace(
            lab=lab, address=address, course=course, workspace=folder / "workspace"
        )
        assert not [stack for stack in crashes if "extensions/tdtutor" in stack]


@pytest.fixture
def lab(site):
    return site.lab
