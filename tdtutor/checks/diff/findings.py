"""Say where two runs part, or how far they agree."""

from dataclasses import replace

from tdtutor.checks.diff.causes import both_values, explain, when
from tdtutor.checks.diff.edits import edits_near
from tdtutor.checks.diff.judging import Judge, Verdict
from tdtutor.checks.diff.record import Entry, Kind, Record
from tdtutor.checks.diff.slicing import BACKWARD, Parting
from tdtutor.course.teaching import with_lesson
from tdtutor.records import Finding, SourceLine
from tdtutor.render.findings import Findings, place_text
from tdtutor.render.plain import count

_OUTPUTS = {
    Kind.BACKWARD: "the gradients",
    Kind.GRADIENTS: "the gradients",
    Kind.WEIGHTS: "the weights",
    Kind.READ: "a value read out of torch",
    Kind.PRINTED: "a printed number",
    Kind.RESULT: "the result",
}
_COUNTED = {
    Kind.BACKWARD: "the gradients of {} backward pass{es}",
    Kind.WEIGHTS: "the gradients and weights of {} optimizer step{s}",
    Kind.READ: "{} value{s} read out of torch",
    Kind.PRINTED: "{} printed number{s}",
    Kind.RESULT: "{} result{s}",
}
_UNPAIRED = {
    Kind.BACKWARD: "gradients, since the runs differ in their optimizers and backward passes",
    Kind.PRINTED: "printed lines that differ in their words, or in how often they are printed",
    Kind.RESULT: "results that only one run returned or saved",
}


class Difference(Findings):
    """`checked` counts the outputs that were compared."""

    checked = 0


def compare_records(old: Record, new: Record) -> Difference:
    judge = Judge(old, new)
    verdict = judge.judge()
    is_whole = all(each.about.has_finished and not each.about.is_full for each in (old, new))
    found = []
    if verdict.parting:
        found = [_finding(verdict.parting, judge)]
    elif verdict.lengths and is_whole and not verdict.lost_at:
        found = [_length(*verdict.lengths, judge)]
    notes = _notes(verdict, old, new, bool(found))
    if verdict.faint and not found:
        cause = explain(verdict.faint, judge.old, judge.new)
        notes.append(
            f"Worth a look: gradients flow another way at `{cause.line.text}` "
            f"({place_text(cause.line)}). At first, that changed them no more than rounding does."
        )
    result = Difference(map(with_lesson, found), _agreement(verdict), notes=notes)
    result.checked = sum(verdict.agreed.values()) + len(found)
    return result


def not_repeatable(finding: Finding, opening: str, fix: str) -> Finding:
    """The first difference between two runs that should have had none."""
    cause = (
        f"{opening}\nThis is the first line that varies.\n"
        f"One run: {finding.expected}.\nThe other: {finding.actual}."
    )
    changed = replace(finding, cause=cause, fix=fix, rule="diff/not-repeatable")
    return with_lesson(replace(changed, lesson=None, link=None))


def _finding(parting: Parting, judge: Judge) -> Finding:
    old, new = judge.old.record, judge.new.record
    rule, sentences, fix, line = explain(parting, judge.old, judge.new)
    output = parting.outputs[1]
    if output is not parting.new and rule != "gradients":
        sentences.append(f"It first shows in {_OUTPUTS[output.kind]}{when(output)}.")
    if any(0 <= each.about.detail_end <= parting.origin.at for each in (old, new)):
        sentences.append("Not every call is recorded this late in a run, so it may begin earlier.")
    forward = (each for each in parting.path[:200] if each.op not in BACKWARD)
    path = list(dict.fromkeys([line, *(each.line for each in forward)]))
    trail: dict[tuple[str, int], SourceLine] = {}
    for each in [*edits_near(old, new, path[:4]), *path[:3]]:
        trail.setdefault((each.file, each.number), each)
    note = trail.pop((line.file, line.number)).note
    was, now = both_values(parting.old, parting.new)
    return Finding(
        "\n".join(filter(None, sentences)),
        fix,
        expected=was,
        actual=now,
        line=output.line,
        rule=f"diff/{rule}",
        origin=replace(line, note=note),
        trail=tuple(each for each in trail.values() if each != output.line)[:3],
    )


def _length(old: list[Entry], new: list[Entry], judge: Judge) -> Finding:
    was, now = count(len(old), "step"), count(len(new), "step")
    line = new[-1].line
    return Finding(
        f"The runs agree while both train, but the old took {was} and the new takes {now}.",
        "Check the number of epochs and batches, and what ends the loop.",
        expected=was,
        actual=now,
        line=line,
        rule="diff/length",
        origin=line,
        trail=tuple(edits_near(judge.old.record, judge.new.record, [line])),
    )


def _agreement(verdict: Verdict) -> str:
    parts = [
        text.format(f"{number:,}", s="s" * (number != 1), es="es" * (number != 1))
        for kind, text in _COUNTED.items()
        if (number := verdict.agreed.get(kind))
    ]
    if not parts:
        return (
            "Not judged: the runs have no output that can be compared. Train, print or return "
            "something in both, on the main thread."
        )
    listed = " and ".join(filter(None, ["; ".join(parts[:-1]), parts[-1]]))
    opening = "Judged only in part. Up to there, the" if verdict.lost_at else "The"
    return f"{opening} runs agree, to within rounding, in {listed}."


def _notes(verdict: Verdict, old: Record, new: Record, has_finding: bool) -> list[str]:
    was, now = old.about.versions, new.about.versions
    moved = [f"{k} {was[k]} → {now[k]}" for k in now if was.get(k, now[k]) != now[k]]
    notes = [f"Versions changed: {', '.join(moved)}."] if moved else []
    if has_finding:
        return notes
    if verdict.lost_at:
        notes.append(
            f"Not judged: what follows {place_text(verdict.lost_at.line)}{when(verdict.lost_at)}. "
            "By then, rounding had grown until the runs no longer followed each other."
        )
    for parting in verdict.rounded[:1]:
        line = parting.origin.line
        notes.append(f"Put down to rounding: a difference at `{line.text}` ({place_text(line)}).")
    notes += [
        f"Not judged: {text}." for kind, text in _UNPAIRED.items() if kind in verdict.unpaired
    ]
    for name, record in (("old", old), ("new", new)):
        if not record.about.has_finished:
            notes.append(f"Not judged: what would have followed, had the {name} run finished.")
    if old.about.is_full or new.about.is_full:
        notes.append("Not judged: the outputs past a record's limit of size.")
    if unread := sorted({*old.about.unread, *new.about.unread}):
        calls = ", ".join(f"`{name}`" for name in unread[:6])
        notes.append(f"Not judged: calls of {calls} on tensors that could not be read.")
    return notes
