"""Run parts of the batch by themselves, for what labels cannot see.

That is a divisor or a position that counts the padding or the other rows, a branch on another
row's flag, a failure on one row, and whatever goes through numpy.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tdtutor.checks.batch.calling import Caller, Seen
from tdtutor.checks.batch.inputs import Batch, Cut
from tdtutor.checks.batch.results import Results, differing, narrowed
from tdtutor.render.markup import clip
from tdtutor.render.plain import count, shape_text

MOST_ALONE = 4


@dataclass(frozen=True)
class Difference:
    """One result of one part, by itself and as it was in the wider run."""

    law: str  # "row", "group", "episode" or "padding"
    result: str
    cut: Cut
    wider: Cut
    alone: Tensor
    batched: Tensor


@dataclass(frozen=True)
class Failure:
    """The function runs on two rows and on three, and raises on one."""

    error: Exception


class Experiments:
    def __init__(
        self, caller: Caller, batch: Batch, seen: dict[str, Seen], tolerance: float
    ) -> None:
        self.caller, self.batch, self.pieces = caller, batch, batch.pieces
        self.seen, self.tolerance = seen, tolerance
        self.whole = Cut("the batch", list(range(self.pieces.rows)))
        self.tried: list[str] = []
        self.untested: list[str] = []  # each law that applies and could not be tested, and why
        self.moved_by_padding: dict[int, bool] = {}

    @cached_property
    def baseline(self) -> Results | Exception:
        return self.caller.attempt(self.batch.copy())

    def run(self, cut: Cut) -> Results | Exception:
        if self.caller.effects.lasting:
            return RuntimeError(f"it {self.caller.effects.lasting}")
        return self.caller.attempt(self.batch.cut(cut))

    def repeats(self) -> bool:
        first, again = self.baseline, self.run(self.whole)
        if isinstance(first, Exception) or isinstance(again, Exception):
            return False
        pairs = ((result, again.get(name)) for name, result in first.items())
        return all(
            b is not None and a.shape == b.shape and not differing(a, b, self.tolerance).any()
            for a, b in pairs
        )

    def owner(self, number: int) -> Cut:
        return Cut(self.pieces.name(number), np.flatnonzero(self.pieces.owners == number).tolist())

    def episode(self, number: int) -> Cut:
        pieces = self.pieces
        rows, steps = np.nonzero((pieces.episodes == number) & pieces.real)
        name = pieces.episode_name(number)
        if pieces.is_flat:
            return Cut(name, rows.tolist())
        return Cut(name, [int(rows[0])], slice(int(steps[0]), int(steps[-1]) + 1))

    def owners_alone(self, compares: bool) -> Difference | Failure | None:
        """Without `compares`, a statistic of the batch is in each result, and it need only run."""
        noun, total = self.pieces.noun, int(self.pieces.owners.max()) + 1
        if total < 2:
            return None
        numbers = np.unique(self.pieces.owners[self.pieces.real.any(1)])
        cuts = [self.owner(number) for number in _sample(numbers)]
        found = self._alone(noun, cuts, total, compares)
        if not isinstance(found, Exception):
            return found
        if self.caller.effects.trains_batch_norm and "more than 1 value" in str(found):
            self.could_not(f"{noun}s alone", found, "Call `model.eval()` first.")
            return None
        larger = (Cut("", list(range(size))) for size in (2, 3) if size <= total)
        if (
            noun == "row"
            and total > 2
            and not any(isinstance(self.run(c), Exception) for c in larger)
        ):
            return Failure(found)
        self.could_not(f"{noun}s alone", found, "Take its sizes from its inputs.")
        return None

    def episodes_alone(self) -> Difference | None:
        pieces = self.pieces
        if pieces.episodes is None or pieces.size == len(np.unique(pieces.owners)):
            return None
        # A row's first state or last value belongs to one of its episodes, not to each.
        if self.batch.has_values_by_row and not pieces.is_flat:
            return None
        numbers = np.unique(pieces.episodes[pieces.real])
        firsts = np.unique(pieces.episodes[:, 0])
        later = numbers if pieces.is_flat else np.setdiff1d(numbers, firsts)
        cuts = [self.episode(number) for number in _sample(later if len(later) else numbers)]
        found = self._alone(pieces.episode_noun, cuts, len(numbers), compares=True)
        if isinstance(found, Exception):
            self.could_not(
                f"{pieces.episode_noun}s alone", found, "Take its sizes from its inputs."
            )
            return None
        return found

    def _alone(
        self, noun: str, cuts: list[Cut], total: int, compares: bool
    ) -> Difference | Exception | None:
        for cut in cuts:
            if isinstance(results := self.run(cut), Exception):
                return results
            if compares and (difference := self.difference(noun, cut, results)):
                return difference
        self.tried.append(f"{len(cuts)} of {count(total, noun)} alone")
        return None

    def difference(self, law: str, cut: Cut, results: Results) -> Difference | None:
        assert not isinstance(self.baseline, Exception)
        for name, whole in self.baseline.items():
            alone = results.get(name)
            if alone is None or (batched := self._share(name, whole, alone, cut)) is None:
                continue
            if cut.steps != slice(None) and batched.shape == alone.shape:
                continue  # one value for the row, not one for each episode
            if (batched := narrowed(batched, alone, self.pieces.steps, cut.steps)) is None:
                continue
            alone, batched = self._real(name, cut, alone, batched)
            if differing(batched, alone, self.tolerance).any():
                return Difference(law, name, cut, self.whole, alone, batched)
        return None

    def _share(self, name: str, whole: Tensor, alone: Tensor, cut: Cut) -> Tensor | None:
        """The cut's rows of one result. None for a loss or a summary, which has no rows."""
        pieces = self.pieces
        if len(cut.rows) == pieces.rows:
            return whole
        if whole.shape == alone.shape:
            return None
        groups = np.unique(pieces.owners[cut.rows]).tolist()
        known = self.seen[name].row_dim if name in self.seen else None
        for dim in dict.fromkeys([known, pieces.row_dim, *range(whole.ndim)]):
            for size, kept in ((pieces.rows, cut.rows), (len(pieces.group_names), groups)):
                if dim is not None and whole.shape[dim : dim + 1] == (size,):
                    is_squeezed = alone.ndim < whole.ndim and len(kept) == 1
                    if is_squeezed or alone.shape[dim : dim + 1] == (len(kept),):
                        return whole[(slice(None),) * dim + (kept,)]
        self.untested.append(
            f"Not compared: {'the result' if name == 'result' else f'`{name}`'} has shape "
            f"{shape_text(whole.shape)}, and the batch has {count(pieces.rows, 'row')}. Reshape it "
            "to have a dim for the rows."
        )
        return None

    def _real(self, name: str, cut: Cut, *results: Tensor) -> list[Tensor]:
        """Without what stands at padded positions."""
        real = self.pieces.real[cut.rows][:, cut.steps]
        real = real.T if self.pieces.row_dim else real
        if real.all() or results[0].shape[:2] != real.shape:
            return list(results)
        return [each[torch.from_numpy(real)] for each in results]

    def without_padding(self, first: int | None = None) -> Difference | None:
        """Each of a few rows, with its padding and without: `first`, and those with most."""
        real, found = self.pieces.real, None
        lengths, starts = real.sum(1), real.argmax(1)
        is_one_run = real.cumsum(1).argmax(1) - starts + 1 == lengths
        rows = np.flatnonzero((lengths > 0) & (lengths < self.pieces.steps) & is_one_run)
        problem: Exception | None = None
        for row in _sample(rows[np.lexsort((lengths[rows], rows != first))]):
            steps = slice(int(starts[row]), int(starts[row] + lengths[row]))
            # Copies of the row stand in for the others, if the function needs them.
            for copies in dict.fromkeys(
                [1, len(self.owner(self.pieces.owners[row]).rows), len(real)]
            ):
                wider, cut = Cut("", [row] * copies), Cut(f"row {row}", [row] * copies, steps)
                padded = self.run(wider)
                trimmed = padded if isinstance(padded, Exception) else self.run(cut)
                if not isinstance(padded, Exception) and not isinstance(trimmed, Exception):
                    difference = self._padding_difference(cut, wider, padded, trimmed)
                    self.moved_by_padding[row] = difference is not None
                    found = found or difference
                    break
                problem = trimmed if isinstance(trimmed, Exception) else problem
        if self.moved_by_padding:
            self.tried.append(f"{count(len(self.moved_by_padding), 'row')} without padding")
        elif problem:
            self.could_not("rows without their padding", problem, "Take its sizes from its inputs.")
        elif not real.all() and not self.pieces.is_flat:
            self.untested.append(
                "Not tried: rows without their padding. Give one row padding at an end alone."
            )
        return found

    def _padding_difference(
        self, cut: Cut, wider: Cut, padded: Results, trimmed: Results
    ) -> Difference | None:
        for name, whole in padded.items():
            alone = trimmed.get(name)
            batched = (
                None if alone is None else narrowed(whole, alone, self.pieces.steps, cut.steps)
            )
            # A standard deviation over one real position is NaN, which says nothing of the padding.
            if alone is None or batched is None or alone.isnan().any():
                continue
            if differing(batched, alone, self.tolerance).any():
                return Difference("padding", name, cut, wider, alone, batched)
        return None

    def could_not(self, what: str, error: Exception, advice: str) -> None:
        message = clip(str(error).partition("\n")[0], 120)
        self.untested.append(
            f"Not tried: {what}. The function raised {type(error).__name__}: {message}. {advice}"
        )


def _sample(numbers: np.ndarray) -> list[int]:
    places = dict.fromkeys([0, 1, len(numbers) // 2, len(numbers) - 1][:MOST_ALONE])
    return [int(numbers[at]) for at in places if 0 <= at < len(numbers)]
