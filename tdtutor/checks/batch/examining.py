"""Follow one call, make the experiments that are left, and say what was and was not tested."""

from dataclasses import replace

from tdtutor.checks.batch import mapping, wording
from tdtutor.checks.batch.calling import Caller, Seen
from tdtutor.checks.batch.experiments import Experiments, Failure
from tdtutor.checks.batch.inputs import Batch
from tdtutor.checks.batch.results import Results
from tdtutor.checks.follow.session import Following
from tdtutor.course.teaching import with_lesson
from tdtutor.records import Finding
from tdtutor.render import markup
from tdtutor.render.facts import Facts
from tdtutor.render.findings import Findings
from tdtutor.render.influence import InfluenceMap
from tdtutor.render.plain import count
from tdtutor.trace.elements import labels as ch
from tdtutor.trace.elements.events import Kind
from tdtutor.trace.elements.follower import Leak
from tdtutor.trace.interception import unrecorded

# Labels settle the leaks, so an experiment looks only for a gross difference, well above TF32's.
_TOLERANCE, _HALF_TOLERANCE = 5e-3, 8e-2


class BatchCheck(Findings):
    """`judged` is false if a law that applies was not tested; no finding then means little."""

    influence: InfluenceMap | None = None
    judged = True
    calls = 0

    def facts(self) -> Facts:
        """Every attribute but the count of calls, which is not shown."""
        return {name: fact for name, fact in super().facts().items() if name != "calls"}

    def __repr__(self) -> str:
        drawn = f"{self.influence!r}\n\n" if self.influence else ""
        return drawn + super().__repr__()

    def html(self) -> str:
        drawn = self.influence.html() if self.influence else ""
        if self.findings:
            return drawn + super().html()
        title, _, said = self.nothing.partition(". ")
        body = markup.line(markup.prose(said))
        body += "".join(markup.line(markup.prose(note)) for note in self.notes)
        return drawn + markup.card("good" if self.judged else "warn", title, body)


def examine(caller: Caller, batch: Batch) -> BatchCheck:
    __tracebackhide__ = True
    pieces = batch.pieces
    pieces.units = mapping.units_around(pieces)
    if holder := batch.holder:
        caller.effects.lasting = f"is given a `{holder}`, which it may change"
    following, seen, results = caller.followed(batch)
    dtypes = {node.dtype for node in following.follower.graph.nodes.values()}
    tolerance = _HALF_TOLERANCE if dtypes & {"bfloat16", "float16"} else _TOLERANCE
    with unrecorded():
        experiments = Experiments(caller, batch, seen, tolerance)
        untested = _obstacles(following, seen, results)
        finding = None
        if following.findings:
            leak = following.leaks[0]
            finding = _with_values(following.findings[0], leak, experiments)
            seen = _seen_around(leak, caller, batch, seen)
        elif any(result.numel() and not result.isnan().all() for result in results.values()):
            finding = _experiment(experiments, following)
    untested = [] if finding else list(dict.fromkeys(untested + experiments.untested))

    noun = pieces.noun if pieces.ends is None else pieces.episode_noun
    steps = ", step by step" * pieces.is_causal
    tried = "; ".join([f"{count(pieces.size, noun)} followed{steps}", *experiments.tried])
    verdict = (
        "Not judged. No leak was seen, but not all was tested." if untested else "No leak found."
    )
    checked = BatchCheck([with_lesson(finding)] if finding else [], f"{verdict} Tried: {tried}.")
    checked.judged, checked.calls = not untested, caller.calls
    checked.notes = list(dict.fromkeys([*untested, *_notes(caller, following, bool(finding))]))
    checked.influence = None if following.gaps or untested else mapping.influence(pieces, seen)
    if checked.influence and checked.influence.unit == "row" and not pieces.real.all():
        moved = experiments.moved_by_padding
        checked.influence = mapping.with_padding(checked.influence, seen, moved)
    return checked


def _obstacles(following: Following, seen: dict[str, Seen], results: Results) -> list[str]:
    if not any(result.numel() for result in results.values()):
        return ["The function returned no numbers. Return a dense tensor, or a container of them."]
    if all(result.isnan().all() for result in results.values()):
        return ["The result is NaN throughout. `watch(values=True)` finds the first NaN."]
    if following.gaps or any(batch.has_arrived for batch in following.follower.batches):
        return following.gaps
    return ["Not followed: no number in the result came from the inputs by way of torch."]


def _experiment(experiments: Experiments, following: Following) -> Finding | None:
    caller, (batch, *_) = experiments.caller, following.follower.batches
    if caller.effects.lasting:
        experiments.untested.append(_once(caller))
        return None
    if isinstance(error := experiments.baseline, Exception):
        experiments.could_not("a second call", error, "Call `model.eval()` first.")
        return None
    compares = not (caller.is_random or batch.has_statistic)
    found = experiments.owners_alone(compares)
    if not found and not caller.is_random:
        found = (compares and experiments.episodes_alone()) or experiments.without_padding()
    if isinstance(found, Failure):
        return wording.failure_finding(found)
    if found and experiments.repeats():
        return wording.difference_finding(found, experiments, not following.gaps)
    if found:
        experiments.untested.append(
            "The function gives another result when it is called again with the same inputs and "
            "seed. Seed its own random generator, or reset its state, inside it."
        )
    if caller.is_random:
        experiments.untested.append(
            "Not compared: pieces alone, since the function draws random numbers. Return what it "
            "samples from, such as the logits."
        )
    return None


def _once(caller: Caller) -> str:
    return (
        f"The function {caller.effects.lasting}. That cannot be undone, so it was called once, "
        "and its effects stand. To try pieces alone, leave that step out."
    )


def _with_values(finding: Finding, leak: Leak, experiments: Experiments) -> Finding:
    """With one piece's result alone and in the batch, where that shows the leak."""
    example, kind = leak.example, leak.event.kind
    if kind in (Kind.FUTURE, Kind.TARGET) or experiments.caller.effects.lasting:
        return finding
    if isinstance(experiments.baseline, Exception) or experiments.caller.is_random:
        return finding
    difference = None
    if kind in (Kind.PADDING, Kind.PADDED_ROW):
        row = int(example[ch.PADDING]) - 1
        difference = experiments.without_padding(row)
        difference = difference if difference and difference.cut.rows[0] == row else None
    else:
        is_rows = bool(ch.mixes_rows(example)) or example[ch.HIGHEST_EPISODE] == 0
        high, low = example[:2] if is_rows else example[2:4]
        for number in (ch.TOP - low, high - 1):
            cut = experiments.owner(number) if is_rows else experiments.episode(number)
            if not difference and not isinstance(results := experiments.run(cut), Exception):
                difference = experiments.difference("row", cut, results)
    if difference is None:
        return finding
    values = wording.values_text(difference, experiments.tolerance, difference.cut.name)
    return replace(finding, cause=f"{finding.cause}\n{values}")


def _seen_around(
    leak: Leak, caller: Caller, batch: Batch, seen: dict[str, Seen]
) -> dict[str, Seen]:
    """Follow it again if the map's rows or steps are not those of the leak."""
    pieces, example = batch.pieces, leak.example
    if leak.event.kind in (Kind.PADDING, Kind.PADDED_ROW):
        row, by_step = int(example[ch.PADDING]) - 1, False
    elif pieces.episodes is not None and not ch.mixes_rows(example) and example[ch.HIGHEST_EPISODE]:
        row, by_step = (
            int((pieces.episodes == example[ch.HIGHEST_EPISODE] - 1).any(1).argmax()),
            True,
        )
    else:
        row = int((pieces.owners == ch.TOP - example[ch.LOWEST]).argmax())
        by_step = leak.event.kind in (Kind.FUTURE, Kind.TARGET)
    units = mapping.units_around(pieces, row, by_step)
    if (units == pieces.units).all():
        return seen
    if caller.effects.lasting:
        return {}
    pieces.units = units
    return caller.followed(batch)[1]


def _notes(caller: Caller, following: Following, has_finding: bool) -> list[str]:
    notes = [_once(caller)] if caller.effects.lasting else []
    if has_finding:
        return notes + following.gaps
    if caller.saw_dropout:
        notes.append("Dropout was switched off to compare pieces.")
    if caller.saw_batch_norm:
        notes.append(
            "Batch norm in training mixes rows on purpose. Pieces were compared on its running "
            "statistics."
        )
    if following.follower.batches[0].has_statistic:
        notes.append(
            "A statistic of the whole batch returns to each row, as when advantages are "
            "standardised. That was taken as meant. If each row should have its own, give it "
            "a `dim`."
        )
    return notes
