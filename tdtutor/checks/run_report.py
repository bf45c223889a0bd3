"""The findings of a script or a test session, as a summary and as JSON."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tdtutor.course.files import check_output, write_through
from tdtutor.records import Finding
from tdtutor.render.plain import count

FORMAT = 1
_START = r'\{\s*"format": \d+,\s*"checked"'

Entry = dict[str, Any]


def entry_for(name: str, watched: Any, diagnosed: Any, compared: Any = None) -> Entry:
    """One script or test as plain data. Any of the tools' results may be None."""
    sources = {"diagnose": diagnosed, "watch": watched, "diff": compared}
    return {
        "name": name,
        "checked": sum(found.checked for found in (watched, compared) if found),
        "notes": [note for found in sources.values() if found for note in found.notes],
        "findings": [
            {"tool": tool, **_fields(finding)}
            for tool, found in sources.items()
            for finding in (found.findings if found else ())
        ],
    }


def _fields(finding: Finding) -> dict[str, Any]:
    fields = asdict(replace(finding, picture=None))
    del fields["picture"], fields["link"]
    return fields


def for_this_rank(path: Path) -> Path:
    """Under torchrun each rank has its own file. Absolute, since a program may change folder."""
    if "WORLD_SIZE" in os.environ and (rank := os.environ.get("RANK")) and path.name:
        path = path.with_stem(f"{path.stem}.rank{rank}")
    return path.absolute()


class RunReport:
    def __init__(self, path: Path | None, flag: str = "--json") -> None:
        self._entries: list[Entry] = []
        self._path = path and for_this_rank(path)
        if self._path:
            check_output(self._path, flag, "a file of findings", _START)

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)

    @property
    def checked(self) -> int:
        return sum(entry["checked"] for entry in self._entries)

    @property
    def is_clean(self) -> bool:
        return self.checked > 0 and not any(entry["findings"] for entry in self._entries)

    def summary(self) -> str:
        notes = dict.fromkeys(note for entry in self._entries for note in entry["notes"])
        findings = sum(len(entry["findings"]) for entry in self._entries)
        tests = sum(entry["checked"] > 0 for entry in self._entries)
        said = (
            f"Checked {count(self.checked, 'operation')} in {count(tests, 'test')}: "
            f"{count(findings, 'finding')}. Fixtures, numpy and other threads were not watched."
        )
        if not self.checked:
            said = (
                "No torch operation of yours was seen, so this strict run fails. If your code is "
                "installed in site-packages, name it with --tdtutor-include."
            )
        return "\n".join([said, *notes])

    def write(self) -> None:
        if self._path:
            report = {"format": FORMAT, "checked": self.checked, "runs": self._entries}
            write_through(self._path, f"{json.dumps(report, indent=1)}\n".encode())
