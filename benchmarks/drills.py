"""Run the tools over every drill, whose faulty line is known, and print the figures by kind.

With --write, the tables replace those at the end of docs/drills.md.
"""

import argparse
import tempfile
import zipfile
from collections import Counter, defaultdict
from pathlib import Path

import torchrl.modules  # noqa: F401 (as drill notebooks do; it moves the place where a NaN shows)

from tdtutor.lesson.drills import catalogue, detecting
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.detecting import Catch

DOC = Path(__file__).parents[1] / "docs" / "drills.md"
MARK = "<!-- benchmarks/drills.py writes what follows -->\n"
# The course's drills change. Those of the first release stay, so that figures can be compared.
RELEASED = Path(__file__).with_name("drills-ac4760a.zip")
AMONG = 5  # a finding's origin, and the four lines of its trail


def released_drills() -> list[Drill]:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(RELEASED) as archive:
        archive.extractall(folder)
        programs = sorted(Path(folder).glob("*.py"))
        return [drill for program in programs for drill in catalogue.read_drills(program)]


def tally(drill: Drill, catches: list[Catch]) -> dict[str, bool]:
    by_tool = {catch.tool: catch for catch in reversed(catches)}

    def ranks_within(tool: str, places: int) -> bool:
        return tool in by_tool and by_tool[tool].rank in range(places)

    if drill.is_silent:
        row = {
            "`watch` reports": "watch" in by_tool,
            "`watch` names the line": ranks_within("watch", AMONG),
            "`check_batch` reports": "check_batch" in by_tool,
            "`check_env` reports": "check_env" in by_tool,
            "No tool reports": not catches,
        }
    else:
        row = {
            "`diagnose` answers": "diagnose" in by_tool,
            "Line first": ranks_within("diagnose", 1),
            "Under `watch`: answers": "watch+diagnose" in by_tool,
            "Under `watch`: line first": ranks_within("watch+diagnose", 1),
            "Under `watch`: line named": ranks_within("watch+diagnose", AMONG),
            "No tool names the line": all(catch.rank is None for catch in catches),
        }
    return {"Drills": True, **row}


def table(by_kind: dict[str, Counter[str]]) -> str:
    names = list(next(iter(by_kind.values())))
    rows = {**dict(sorted(by_kind.items())), "**All**": sum(by_kind.values(), Counter())}
    lines = [["Kind", *names], [":--", *["--:"] * len(names)]]
    lines += [[kind, *(str(counts[name]) for name in names)] for kind, counts in rows.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="update docs/drills.md")
    parser.add_argument("--misses", action="store_true", help="list the lines that no tool named")
    args = parser.parse_args()
    drills = released_drills()
    sources = {drill.source for drill in drills}
    counts: dict[bool, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for drill in sorted(drills, key=lambda drill: (drill.program, drill.bug.line)):
        catches = detecting.catches(drill)
        for name, holds in tally(drill, catches).items():
            counts[drill.is_silent][drill.bug.kind][name] += holds
        if args.misses and all(catch.rank is None for catch in catches):
            said = ", ".join(f"{catch.tool}: {catch.finding.rule}" for catch in catches)
            print(f"{drill.bug.kind:<12}{drill.program}.py:{drill.bug.line}  {said}", flush=True)
    alarms = sum(len(detecting.false_alarms(source)) for source in sources)
    report = (
        f"\n### Drills that raise\n\n{table(counts[False])}"
        f"\n### Silent drills\n\n{table(counts[True])}"
        f"\nFindings of `watch(values=True)` on the {len(sources)} sound programs: {alarms}.\n"
    )
    print(report)
    if args.write:
        DOC.write_text(DOC.read_text("utf-8").partition(MARK)[0] + MARK + report, "utf-8")


if __name__ == "__main__":
    main()
