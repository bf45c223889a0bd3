"""`tdtutor report` on 1,000 learners who finished the course, and on 100."""

import sys
import tempfile
from pathlib import Path

from timing import best_times, meets

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.course.progress import PROGRESS
from tdtutor.course.workspace import State, Workspace
from tdtutor.room.gathering import gather
from tdtutor.room.lead_page import report_html


def one_history(folder: Path) -> str:
    course, workspace = load_course(builtin_folder()), Workspace(folder)
    workspace.save(State(id="@who", course=course.id, learner="@who"))
    workspace.announce(course.outline)
    for lesson in course.lessons:
        workspace.record("predict", lesson=lesson.id, question="Which?", correct=False)
        for name in lesson.exercises:
            workspace.record("hint", lesson=lesson.id, exercise=name, number=1)
            for passed in (False, False, True):
                workspace.record("check", lesson=lesson.id, exercise=name, passed=passed)
    return (folder / PROGRESS).read_text(encoding="utf-8")


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        history = one_history(Path(scratch, "model"))
        files = [Path(scratch, f"{number}.jsonl") for number in range(1000)]
        for path in files:
            path.write_text(history.replace("@who", f"learner{path.stem}"), encoding="utf-8")
        assert len(gather(files).learners) == 1000
        few, many = best_times(
            lambda: report_html(gather(files[:100])), lambda: report_html(gather(files)), repeats=3
        )
    print(f"{len(history.splitlines())} events each: 100 learners {few:.2f} s, 1,000 {many:.2f} s")
    return int(not meets("time for each learner at ten times as many", many / few / 10, 2))


if __name__ == "__main__":
    sys.exit(main())
