"""Take the laws in turn, stop at the first that breaks, and say what was tried."""

from dataclasses import replace

from tdtutor.checks.batch import inputs as edits
from tdtutor.checks.batch import laws, locating, mapping, sharing, wording
from tdtutor.checks.batch.experiment import Difference, Experiment
from tdtutor.checks.batch.laws import Leak
from tdtutor.checks.batch.locating import Place
from tdtutor.checks.batch.pieces import Partition, Piece, partitions_of, rows_or_groups
from tdtutor.checks.batch.tracing import standardising
from tdtutor.course.teaching import with_lesson
from tdtutor.records import Finding
from tdtutor.render import markup
from tdtutor.render.facts import Facts
from tdtutor.render.findings import Findings
from tdtutor.render.influence import InfluenceMap
from tdtutor.render.plain import count, shape_text

_WORDS = {
    "saw_dropout": "Dropout was switched off for the check.",
    "saw_batch_norm": "Batch norm in training mixes rows on purpose. To see past it, the check "
    "used its running statistics.",
    "is_random": "The function draws random numbers, so nothing was run alone or without its "
    "padding. Only a leak that other values cause could be seen.",
}


class BatchCheck(Findings):
    """`judged` is false if nothing could be tried; no finding then means nothing."""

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
        body += "".join(markup.line(markup.faint(note)) for note in self.notes)
        return drawn + markup.card("good" if self.judged else "warn", title, body)


class Examination:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.caller = experiment.caller
        self.tried: list[str] = []
        self.notes: list[str] = []
        self.influence: InfluenceMap | None = None

    def run(self) -> BatchCheck:
        obstacle = self._obstacle()
        finding = None if obstacle else self._first_finding()
        if finding and not self.experiment.repeats():
            obstacle = (
                "The function gives another result when it is called again with the same inputs "
                "and seed. Seed its own random generator, or reset its state, inside it."
            )
        elif not (obstacle or finding or self.tried):
            obstacle = "No test could be made on this function and these inputs."
        if obstacle:
            checked = BatchCheck(nothing=f"Not judged. {obstacle}")
        else:
            checked = BatchCheck(
                [with_lesson(finding)] if finding else [],
                nothing=f"No leak found. Tried: {'; '.join(self.tried)}.",
            )
            checked.influence = self.influence
        checked.judged, checked.calls = not obstacle, self.caller.calls
        checked.notes = [words for flag, words in _WORDS.items() if getattr(self.caller, flag)]
        checked.notes += [*dict.fromkeys(self.notes), *self.experiment.notes.values()]
        return checked

    def _obstacle(self) -> str:
        results = self.experiment.baseline.values()
        if not any(result.numel() for result in results):
            return (
                "The function returned no numbers. Return a dense tensor, or a container of them."
            )
        if all(result.isnan().all() for result in results):
            return "The result is NaN throughout. `watch(values=True)` finds the first NaN."
        if self.caller.draws_depend_on_data:
            return (
                "The function samples by rejection, as Beta, Gamma and Poisson do, so each row "
                "shifts the others' random numbers. Return the distribution's parameters."
            )
        return ""

    def _first_finding(self) -> Finding | None:
        experiment, grid = self.experiment, self.experiment.grid
        partitions = partitions_of(grid)
        for partition in partitions:
            if partition.kind != "episode" and not self.caller.is_random:
                piece = partition.piece(0)
                if results := experiment.alone(piece, f"{partition.kind}s alone"):
                    experiment.find_row_axes(piece, results)
            if experiment.results_for(partition):
                finding = self._pieces(partition, is_drawn=partition is partitions[-1])
            else:
                finding = self._reduced(partition)
            if finding:
                return finding
        return None if grid.real.all() or self.caller.is_random else self._padding()

    def _pieces(self, partition: Partition, is_drawn: bool) -> Finding | None:
        experiment = self.experiment
        leak = laws.leak_between_halves(experiment, partition)
        if leak and self._hold_statistics(partition):
            leak = laws.leak_between_halves(experiment, partition)
        if leak or is_drawn:
            self.influence, leak = mapping.influence(experiment, partition, leak)
        has_moved = leak is not None
        leak, ran = laws.with_pieces_alone(experiment, partition, leak)
        if leak:
            if self.influence is None:
                self.influence, _ = mapping.influence(experiment, partition, leak)
            place = self._meeting(leak) if has_moved else self._parting(leak)
            finding = wording.leak_finding(leak, place, self.caller.tolerance, has_rows=True)
            return wording.unless_shared(
                finding, sharing.inputs_that_would_explain(experiment, leak)
            )
        kind = partition.kind
        if ran:
            self.tried.append(f"{ran} of {count(partition.size, kind)} alone")
        if experiment.saw_change:
            self.tried.append(f"every {kind} with other {kind}s changed")
        if left := [
            name for name in experiment.baseline if name not in experiment.results_for(partition)
        ]:
            self.notes.append(f"Not divided into {partition.kind}s: `{'`, `'.join(left[:3])}`.")
        return None

    def _reduced(self, partition: Partition) -> Finding | None:
        """A loss has no rows left, so look at how the pieces combine in it."""
        experiment, kind = self.experiment, partition.kind
        name, result = next(iter(experiment.baseline.items()))
        if result.numel() > 1 and kind != "episode" and not self._is_summary(partition, name):
            self.notes.append(
                f"The result has shape {shape_text(result.shape)}, and the batch has "
                f"{count(partition.grid.rows, 'row')}. Reshape it to have a row axis."
            )
            return None
        found = laws.terms_interact(experiment, partition)
        if found and self._hold_statistics(partition):
            found = laws.terms_interact(experiment, partition)
        pieces = count(partition.size, kind)
        if not found:
            if "other values" not in experiment.notes:
                self.tried.append(f"{pieces}, each of which adds a term of its own to the result")
            return None
        name, cells = found
        place = locating.where_they_meet(experiment, name, cells, partition.grid.real & ~cells)
        if place and place.has_met and place.keeps_rows:
            leak = Leak(partition, 0, name)
            return wording.leak_finding(leak, place, self.caller.tolerance, has_rows=False)
        self.tried.append(f"{pieces}, which meet only where the result is reduced")
        self.notes.append(
            f"The result is no plain sum or mean over {kind}s. For a closer check, return each "
            f"{kind}'s term. `watch()` sees a broadcast inside a loss."
        )
        return None

    def _is_summary(self, partition: Partition, name: str) -> bool:
        alone = self.experiment.alone(partition.piece(0), f"{partition.kind}s alone") or {}
        return name in alone and alone[name].shape == self.experiment.baseline[name].shape

    def _padding(self) -> Finding | None:
        # Statistics that count the padding are a leak, so let them move again.
        self.caller.held = {}
        self.experiment.forget_runs()
        partition = rows_or_groups(self.experiment.grid)
        leak, rows, extended = laws.padding_leak(self.experiment, partition)
        if leak and (retried := self._sparing_unpadded_tokens(partition)):
            leak, rows, extended = retried
        if rows and self.influence and self.influence.piece != "episode":
            self.influence = mapping.with_padding(self.influence, rows)
        if leak:
            self._note_what_was_cut()
            grid = replace(partition.grid, real=partition.grid.real.new_ones(1, leak.size))
            crop = locating.cropping(grid, Piece("", [], leak.steps))
            place = self._parts(leak.padded, leak.trimmed, leak.difference, crop)
            moved = self.experiment.moved(~partition.grid.real, [leak.difference.result])
            is_width = bool(moved) and not any(cells.any() for cells in (moved or {}).values())
            return wording.padding_finding(leak, place, self.caller.tolerance, is_width)
        self.tried += [f"{count(len(rows), 'row')} without padding"] * bool(rows)
        self.tried += ["the batch with more padding"] * extended
        return None

    def _sparing_unpadded_tokens(self, partition: Partition) -> laws.PaddingTest | None:
        """Test again with prompts left whole, if they are as wide as the replies and that runs."""
        experiment, grid, notes = self.experiment, self.experiment.grid, dict(self.experiment.notes)
        if not edits.has_unpadded_tokens(experiment.inputs, grid):
            return None
        experiment.grid = replace(grid, spares_unpadded=True)
        leak, rows, extended = laws.padding_leak(experiment, partition)
        if not rows:
            experiment.grid, experiment.notes = grid, notes
            return None
        self.notes.append("Tokens that are not padded as `mask` says kept their full width.")
        return leak, rows, extended

    def _note_what_was_cut(self) -> None:
        grid = self.experiment.grid
        if (cut := edits.count_timed_data(self.experiment.inputs, grid)) > 1:
            self.notes.append(
                f"Besides masks, {cut} input tensors have {grid.steps} steps, and all were cut. "
                "If one has that size by chance, as prompts beside replies may, give it another."
            )

    def _hold_statistics(self, partition: Partition) -> bool:
        """Standardising over the whole batch is meant, unless groups say where it should stop."""
        if partition.grid.groups is not None or self.caller.held:
            return False
        self.caller.held = standardising(self.experiment.traced(), partition.grid.real)
        if self.caller.held:
            self.experiment.forget_runs()
            self.notes.append(
                "Values are standardised over the whole batch, as advantages often are. That was "
                "taken as meant, and its mean and deviation were held still. If each row should "
                "have its own, give them a `dim`."
            )
        return bool(self.caller.held)

    def _meeting(self, leak: Leak) -> Place | None:
        victim = leak.partition.cells(leak.victim)
        others = leak.partition.grid.real & ~victim
        source = others if leak.source is None else leak.partition.cells(leak.source)
        return locating.where_they_meet(self.experiment, leak.result, source, victim)

    def _parting(self, leak: Leak) -> Place | None:
        assert leak.difference
        inputs, grid = self.experiment.inputs, self.experiment.grid
        piece = leak.partition.piece(leak.victim)
        wider = edits.alone(inputs, grid, replace(piece, steps=None)) if piece.steps else None
        alone, crop = edits.alone(inputs, grid, piece), locating.cropping(grid, piece)
        return self._parts(wider or self.experiment.copy(), alone, leak.difference, crop)

    def _parts(
        self, wider: edits.Inputs, alone: edits.Inputs, difference: Difference, crop: locating.Crop
    ) -> Place | None:
        whole, part = self.caller.traced(wider), self.caller.traced(alone)
        return locating.where_runs_part(whole, part, difference.result, crop, self.caller.tolerance)
