"""One stretch of following: its recorder's follower and sources, and what they found."""

from collections import Counter

from tdtutor.checks.follow.sources import FIRST_BATCHES, Sources
from tdtutor.checks.follow.wording import finding_of
from tdtutor.checks.watch.sites import Log, is_silenced
from tdtutor.records import Finding
from tdtutor.render.findings import place_text
from tdtutor.render.plain import count
from tdtutor.trace.elements.events import Kind
from tdtutor.trace.elements.follower import MOST_CALLS, Follower, Leak
from tdtutor.trace.recorder import Recorder

_MOST_NOTES = 4


class Following:
    def __init__(self, recorder: Recorder, is_whole_program: bool, is_drawn: bool = False) -> None:
        self.follower = Follower(
            recorder.graph, recorder.files, is_silenced, is_whole_program, is_drawn
        )
        self.sources = Sources(self.follower)
        self.follower.on_new_code = self.sources.hook_imports
        recorder.follower = self.follower

    def __enter__(self) -> "Following":
        self.sources.open()
        return self

    def __exit__(self, *raised: object) -> None:
        self.sources.close()
        self.follower.close()

    @property
    def leaks(self) -> list[Leak]:
        """Without a centring that turned out to be half of a standardisation."""
        found = self.follower.leaks.values()
        return [each for each in found if not _is_standardisation(each)]

    def report(self, log: Log) -> None:
        log.silenced |= self.follower.silenced
        for leak in self.leaks:
            event = leak.event
            finding = finding_of(leak, self.follower.roles)
            if event.node:
                log.add(event.node.site, finding)
            else:
                log.findings.setdefault(("", 0), finding)

    @property
    def findings(self) -> list[Finding]:
        log = Log()
        self.report(log)
        return list(log.findings.values())

    @property
    def gaps(self) -> list[str]:
        """Where labels were lost. With any of these, no finding does not mean no leak."""
        follower = self.follower
        found = [
            f"Not followed: {why}" + (f" ({place_text(site.line())})." if site else ".")
            for (_, why), site in follower.lost.items()
        ]
        if len(found) > _MOST_NOTES:
            found[_MOST_NOTES:] = [
                f"Not followed: {count(len(found) - _MOST_NOTES, 'other call')}."
            ]
        if follower.is_whole_program:
            if not follower.batches and not found:
                found.append(
                    "Not followed: no batch came from a `DataLoader`, a collector, `rollout` or a "
                    "replay buffer. Call `tdtutor.mark(...)` where yours is born."
                )
            elif follower.batches and not any(batch.has_arrived for batch in follower.batches):
                found.append("Not followed to an end: no batch reached a loss or a printed number.")
            if any(batch.calls > MOST_CALLS for batch in follower.batches):
                found.append(f"Not followed: a batch's calls after its first {MOST_CALLS:,}.")
        return found

    @property
    def summary(self) -> str:
        """How many batches were followed, of how many, from each kind of source."""
        followed: Counter[str] = Counter()
        drawn: Counter[str] = Counter()
        for (source, _), number in self.sources.drawn.items():
            followed[source] += min(number, FIRST_BATCHES)
            drawn[source] += number
        parts = [
            f"{followed[source]} of {count(number, 'batch')} from {source}"
            for source, number in drawn.items()
        ]
        return f"Followed {', and '.join(parts)}." if parts else ""


def _is_standardisation(leak: Leak) -> bool:
    event = leak.event
    return event.kind is Kind.CENTRED and event.operation != "add" and leak.batch.has_deviation
