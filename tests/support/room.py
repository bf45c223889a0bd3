"""A real `tdtutor room` on loopback, and a small course for it."""

import json
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urljoin, urlsplit

from bs4 import BeautifulSoup
from support.small_course import write_course

from tdtutor.course.manifest import builtin_folder
from tdtutor.lesson.predicting import PREDICTION_MIME

QUESTION = "What is `6 / 0` in first?"
DRILL_PROGRAM = "pump_pipeline"
CASES = """    from tdtutor.checking import case, hints

    with case("the number 3"):
        assert answer(3) == 6
    with case(f"the number -2, which gave {answer(-2)}"), hints("Keep the sign."):
        assert answer(-2) == -4
"""


def write_room_course(folder):
    """With a stored prediction, named cases, a facilitator's note and one program's drills."""
    write_course(folder, ["first", "second"])
    notebook = json.loads((folder / "first.ipynb").read_bytes())
    facts = {"question": QUESTION, "options": ["inf", "An error"], "answer": 1, "why": ""}
    output = {"output_type": "display_data", "metadata": {}, "data": {PREDICTION_MIME: facts}}
    notebook["cells"][2]["outputs"] = [output]
    (folder / "first.ipynb").write_text(json.dumps(notebook))
    check = folder / "exercises" / "first.py"
    lines = check.read_text().splitlines(keepends=True)
    check.write_text("".join(CASES if "assert" in line else line for line in lines))
    (folder / "facilitator.md").write_text("# Notes\n\n## `first`\n\n- **Ask:** Why two?\n")
    (folder / "drills" / "planted").mkdir(parents=True)
    for name in (f"drills/{DRILL_PROGRAM}.py", f"drills/planted/{DRILL_PROGRAM}.json"):
        shutil.copy(builtin_folder() / name, folder / name)
    return folder


def call(url, body=None):
    """The status and the text. With a body, it is a POST."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=60)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    try:
        connection.request("GET" if body is None else "POST", f"{parts.path}?{parts.query}", data)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


class RunningRoom:
    def __init__(self, folder, *args):
        self.folder = folder
        self.start(*args, "--port=0")

    def start(self, *args):
        command = [sys.executable, "-m", "tdtutor", "room", self.folder, *args]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.lead = self.process.stdout.readline().removeprefix("Lead: ").strip()
        self.join = self.process.stdout.readline().removeprefix("Join: ").strip()
        assert self.join.startswith("http://127.0.0.1:")

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def page(self, url=None):
        return BeautifulSoup(call(url or self.lead)[1], "html.parser")

    @property
    def projector(self):
        return urljoin(self.lead, self.page().find("a", string="Projector")["href"])

    def says(self, part):
        return " ".join(self.page().find(id=part).get_text(" ").split())

    def steer(self, **request):
        assert call(self.lead, request) == (200, "{}")

    def press(self, label):
        button = self.page().find("button", string=label)
        fields = {each["name"]: each["value"] for each in button.parent("input")}
        self.steer(do=button["value"], **fields)
