"""`tdtutor run --record` and `--against`: the same for two runs of a script."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch

from tdtutor.checks.diff.causes import SEEDING
from tdtutor.checks.diff.clocks import user_files
from tdtutor.checks.diff.edits import note_code
from tdtutor.checks.diff.findings import Difference, compare_records, not_repeatable
from tdtutor.checks.diff.record import Record
from tdtutor.checks.diff.recording import Recording
from tdtutor.course.files import write_through
from tdtutor.errors import UserError
from tdtutor.render.findings import FindingList
from tdtutor.render.plain import count


def start(include: Iterable[str]) -> Recording:
    """Call it as soon as torch is imported, before the script has had the chance to seed it."""
    return Recording(include, unset_seed=torch.initial_seed(), is_stored=True)


def conclude(
    recording: Recording, argv: list[str], has_finished: bool, old: Record | None, path: Path | None
) -> Difference:
    """Compare with `old`, and write to `path`. Either may be None."""
    record = recording.record
    record.about.has_finished = has_finished
    record.about.arguments = zlib.crc32(ascii(argv[1:]).encode())
    for filename in user_files(recording.recorder.files.is_users):
        note_code(record, filename)
    result = Difference() if old is None else _against(old, record)
    if path and not has_finished and path.is_file() and path.stat().st_size:
        result.nothing = result.nothing if old is not None else "Nothing was recorded."
        result.notes.append(f"This run did not finish, so the earlier {path.name} was kept.")
    elif path:
        try:
            write_through(path, record.to_bytes())
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}. Record it again.") from None
        outputs = len(record.outputs())
        said = f"Recorded {count(outputs, 'output')} and the values behind them in {path.name}."
        if not outputs:
            said = f"{path.name} holds nothing to compare: this run trained and printed nothing."
        if old is None:
            result.nothing, result.checked = said, outputs
        else:
            result.notes.append(said)
        if record.about.is_full:
            result.notes.append("The record reached its limit, and holds the run's first part.")
        if record.about.seed == "none" and not result.findings:
            result.notes.append(f"This run drew random numbers with no seed. {SEEDING}")
    return result


def _against(old: Record, new: Record) -> Difference:
    result = compare_records(old, new)
    if not result.findings:
        return result
    [finding], was, now = result.findings, old.about, new.about
    if finding.rule == "diff/random" and "none" in (was.seed, now.seed):
        finding = not_repeatable(finding, "Torch has no seed, so the run does not repeat.", SEEDING)
    elif (was.code, was.arguments, was.versions, was.seed) == (
        (now.code, now.arguments, now.versions, now.seed)
    ):
        outside = "a file or an environment variable that it reads has changed"
        if finding.rule in ("diff/data", "diff/random"):
            opening = (
                "The code, its arguments and the libraries are the same, so either the run does "
                f"not repeat under its seed, or {outside}."
            )
            finding = not_repeatable(finding, opening, f"Check what this line is given. {SEEDING}")
        else:
            same = f"The code is the same, so either the run does not repeat, or {outside}."
            finding = replace(finding, cause=f"{finding.cause}\n{same}")
    result.findings = FindingList([finding])
    return result
