"""Run the tools over the first release's drills, whose faulty lines are known.

It prints the figures by kind. With --raising, the exit status is 1 if they are under their targets.
"""

import argparse
import sys
import tempfile
import zipfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import torchrl.modules  # noqa: F401 (as drill notebooks do; it moves the place where a NaN shows)

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.lesson.drills import catalogue, detecting
from tdtutor.lesson.drills.catalogue import Drill
from tdtutor.lesson.drills.detecting import Catch

DOC = Path(__file__).parents[1] / "docs" / "drills.md"
MARK = "<!-- benchmarks/drills.py writes what follows -->\n"
# The course's drills change. Those of the first release stay, so that figures can be compared.
RELEASED = Path(__file__).with_name("drills-ac4760a.zip")
AMONG = 5  # a finding's origin, and the four lines of its trail
TARGETS = {"Under `watch`: line first": 52, "Under `watch`: line named": 64}
# As a learner would add them: each after the line that holds its key. The other programs draw
# their batches from a loader, a collector or a buffer.
_GROUPS = "groups=torch.arange(len({})) // GROUP_SIZE"
MARKS = {
    "observation = collect(": 'mark(steps, ends=steps["done"])',
    "reply_mask = attention_mask": "mark(tokens, reply_mask, mask=attention_mask, causal=True)",
    "prompts = torch.randint": "mark(prompts)",
    "mask = sample_replies(": f"mark(replies, prompts, mask=mask, {_GROUPS.format('mask')})",
    "self.wind = ": "mark(self.beacons, self.position, self.wind)",
    'rounds = {"observation"': "mark(rounds, ends=done)",
    "topics = to_batch(": f'mark(batch, topics, mask=batch["mask"], {_GROUPS.format("batch")})',
}


def released_drills() -> list[Drill]:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(RELEASED) as archive:
        archive.extractall(folder)
        programs = sorted(Path(folder).glob("*.py"))
        return [drill for program in programs for drill in catalogue.read_drills(program)]


def marked(drill: Drill) -> Drill:
    docstring, _, *rest = drill.source.split("\n")
    lines, faulty = [docstring, "from tdtutor import mark"], drill.bug.line
    for number, line in enumerate(rest, 3):
        lines.append(line)
        for call in (call for key, call in MARKS.items() if key in line):
            lines.append(line.removesuffix(line.lstrip()) + call)
            faulty += number < drill.bug.line
    return replace(drill, source="\n".join(lines), bug=replace(drill.bug, line=faulty))


def tally(drill: Drill, catches: list[Catch]) -> dict[str, bool]:
    by_tool = {catch.tool: catch for catch in reversed(catches)}

    def ranks_within(tool: str, places: int) -> bool:
        return tool in by_tool and by_tool[tool].rank in range(places)

    if drill.is_silent:
        row = {
            "`watch` reports": "watch" in by_tool,
            "With `follow=True`": "follow" in by_tool,
            "And names the line": ranks_within("follow", AMONG),
            "`check_batch` reports": "check_batch" in by_tool,
            "`check_env` reports": "check_env" in by_tool,
            "Some tool reports": bool(catches),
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
    parser.add_argument("--raising", action="store_true", help="only the drills that raise")
    parser.add_argument("--course", action="store_true", help="today's drills instead")
    args = parser.parse_args()
    if args.write and (args.raising or args.course):
        parser.error("--write records all of the released drills, so it takes no selection")
    if args.course:
        drills = catalogue.course_drills(load_course(builtin_folder()))[0]
    else:
        drills = [marked(each) if each.is_silent else each for each in released_drills()]
    drills = [each for each in drills if not (args.raising and each.is_silent)]
    counts: dict[bool, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for drill in sorted(drills, key=lambda drill: (drill.program, drill.bug.line)):
        catches = detecting.catches(drill)
        for name, holds in tally(drill, catches).items():
            counts[drill.is_silent][drill.bug.kind][name] += holds
        if args.misses and all(catch.rank is None for catch in catches):
            said = ", ".join(f"{catch.tool}: {catch.finding.rule}" for catch in catches)
            print(f"{drill.bug.kind:<12}{drill.program}.py:{drill.bug.line}  {said}", flush=True)
    report = f"\n### Drills that raise\n\n{table(counts[False])}"
    if sources := {drill.source for drill in drills if drill.is_silent}:
        alarms = sum(len(detecting.false_alarms(source)) for source in sources)
        report += (
            f"\n### Silent drills\n\n{table(counts[True])}\nFindings of `watch(values=True, "
            f"follow=True)` on the {len(sources)} sound programs: {alarms}.\n"
        )
    print(report)
    if args.write:
        DOC.write_text(DOC.read_text("utf-8").partition(MARK)[0] + MARK + report, "utf-8")
    totals = sum(counts[False].values(), Counter[str]())
    short = [f"{name} is under {least}" for name, least in TARGETS.items() if totals[name] < least]
    if args.raising and short and not args.course:
        sys.exit("; ".join(short))


if __name__ == "__main__":
    main()
