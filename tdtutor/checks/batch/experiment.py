"""The two experiments: change some cells and see which results move, or run a piece alone."""

from dataclasses import dataclass

from torch import Tensor

from tdtutor.checks.batch import inputs as edits
from tdtutor.checks.batch.calling import Caller
from tdtutor.checks.batch.inputs import Inputs
from tdtutor.checks.batch.pieces import Axes, Grid, Partition, Piece, cells_first
from tdtutor.checks.batch.results import Results, differing, window
from tdtutor.checks.batch.tracing import Trace
from tdtutor.render.markup import clip


@dataclass(frozen=True)
class Difference:
    """One result of one piece, alone and as it was in the batch."""

    result: str
    alone: Tensor
    batched: Tensor


class Experiment:
    def __init__(self, caller: Caller, inputs: Inputs, grid: Grid) -> None:
        self.caller = caller
        self.inputs = inputs
        self.grid = grid
        self.notes: dict[str, str] = {}  # what could not be tried, once for each reason
        self.baseline = caller.first_call(self.copy())
        self.axes = {name: self._axes_of(result) for name, result in self.baseline.items()}
        self.saw_change = False  # whether other values ever moved a result
        self._alone: dict[str, Results | None] = {}

    def forget_runs(self) -> None:
        self._alone.clear()

    def copy(self) -> Inputs:
        return edits.rebuilt(self.inputs, Tensor.clone)

    def results_for(self, partition: Partition) -> list[str]:
        """Those that can be divided among the pieces."""
        place = 1 if partition.kind == "episode" else 0
        return [name for name, axes in self.axes.items() if axes[place] is not None]

    def run(self, inputs: Inputs, what: str) -> Results | None:
        results = self.caller.attempt(inputs)
        if isinstance(results, Exception):
            message = clip(str(results).partition("\n")[0], 120)
            self.notes.setdefault(
                what, f"Not tried: {what}. The function raised {type(results).__name__}: {message}"
            )
            return None
        return results

    def moved(self, cells: Tensor, names: list[str]) -> dict[str, Tensor] | None:
        """For each result, the real cells that move when `cells` of the input change."""
        results = self.run(edits.changed(self.inputs, self.grid, cells), "other values")
        if results is None:
            return None
        moved = {}
        for name in names:
            before, after = self.baseline[name], results.get(name)
            if after is not None and after.shape == before.shape:
                unlike = self._by_cell(differing(before, after, self.caller.tolerance), name)
                moved[name] = unlike.reshape(*unlike.shape[:2], -1).any(2) & self.grid.real
                self.saw_change |= bool(moved[name].any())
        return moved

    def alone(self, piece: Piece, what: str) -> Results | None:
        if piece.name not in self._alone:
            self._alone[piece.name] = self.run(edits.alone(self.inputs, self.grid, piece), what)
        return self._alone[piece.name]

    def find_row_axes(self, piece: Piece, results: Results) -> None:
        """The axis that shrinks with the batch holds the rows, as axis 1 of an RNN's state does."""
        for name, whole in self.baseline.items():
            if name in results and results[name].ndim == whole.ndim:
                sizes = enumerate(zip(whole.shape, results[name].shape, strict=True))
                shrunk = [axis for axis, pair in sizes if pair == (self.grid.rows, len(piece.rows))]
                if shrunk and self.axes[name][0] not in shrunk:
                    self.axes[name] = shrunk[0], None

    def difference(self, piece: Piece, results: Results, names: list[str]) -> Difference | None:
        """The first result whose real values are not the same alone, where the shapes compare."""
        real = self.grid.real[piece.rows][:, piece.steps or slice(None)]
        for name in names:
            batched, alone = self.share(piece, name), results.get(name)
            if alone is None or alone.numel() != batched.numel():
                continue
            alone = alone.reshape(batched.shape)  # it may have squeezed a batch of one
            if self.axes[name][1] is not None:
                alone, batched = (
                    cells_first(each, self.axes[name])[real] for each in (alone, batched)
                )
            if differing(batched, alone, self.caller.tolerance).any():
                return Difference(name, alone, batched)
        return None

    def share(self, piece: Piece, name: str) -> Tensor:
        """A piece's part of one result of the whole batch."""
        result, (row_axis, time_axis) = self.baseline[name], self.axes[name]
        if time_axis is not None and piece.steps:
            result = result[(slice(None),) * time_axis + (piece.steps,)]
        if row_axis is not None:
            rows = piece.rows
            if self._is_by_group(result, row_axis):
                rows = self.grid.groups[rows[:1]].tolist()  # type: ignore[index]
            result = result[(slice(None),) * row_axis + (rows,)]
        return result

    def padding_difference(
        self, padded: Results, trimmed: Results, real: Tensor, steps: slice
    ) -> Difference | None:
        """`real` is the mask of the padded run, and the trimmed one ran on its `steps`."""
        for name, whole in padded.items():
            alone = trimmed.get(name)
            batched = None if alone is None else window(whole, alone, real.shape[1], steps)
            if alone is None or batched is None:
                continue
            time_axis, kept = self.grid.time_axis or 0, real[:, steps]
            if batched.shape != whole.shape and not kept.all():
                # Padding is left among the real positions, and its results do not count.
                length = batched.shape[time_axis] if batched.ndim > 1 else 0
                if length == kept.shape[1] - 1:  # shifted, as next-token scores are
                    kept = kept[:, 1:] & kept[:, :-1]
                axes = self.grid.row_axis, time_axis
                if length != kept.shape[1] or batched.shape[axes[0] or 0] != len(kept):
                    continue
                alone, batched = (cells_first(each, axes)[kept] for each in (alone, batched))
            if differing(batched, alone, self.caller.tolerance).any():
                return Difference(name, alone, batched)
        return None

    def traced(self, cells: Tensor | None = None) -> Trace:
        inputs = self.copy() if cells is None else edits.changed(self.inputs, self.grid, cells)
        return self.caller.traced(inputs)

    def repeats(self) -> bool:
        again = self.run(self.copy(), "a second call")
        return again is not None and all(
            name in again
            and again[name].shape == result.shape
            and not differing(result, again[name], self.caller.tolerance).any()
            for name, result in self.baseline.items()
        )

    def _axes_of(self, result: Tensor) -> Axes:
        axes = self.grid.axes_of(result.shape)
        return (0, None) if axes == (None, None) and self._is_by_group(result, 0) else axes

    def _is_by_group(self, result: Tensor, axis: int) -> bool:
        groups = self.grid.groups
        if groups is None or result.ndim <= axis:
            return False
        return self.grid.rows != result.shape[axis] == int(groups.max()) + 1

    def _by_cell(self, result: Tensor, name: str) -> Tensor:
        view = cells_first(result, self.axes[name])
        return view[self.grid.groups] if self._is_by_group(view, 0) and len(view) > 1 else view
