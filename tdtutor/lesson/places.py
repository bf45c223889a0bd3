"""Where a learner is in a comparison's map. It outlasts an edit and a rerun, but not the kernel."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from tdtutor.lesson import notebook_io
from tdtutor.render.comparisons import Board, State

ENOUGH_STATES = 4  # the one that it opens on, and three more

# A state by its labels, which still name it after a variant or a knob's value is added.
_Name = tuple[str, tuple[str, ...]]


@dataclass
class Place:
    is_revealed: bool = False
    _current: _Name | None = None
    _tried: set[_Name] = field(default_factory=set)

    def visit(self, board: Board, state: State) -> None:
        self._current = _name(board, state)
        self._tried.add(self._current)

    def has_tried(self, board: Board, state: State) -> bool:
        return _name(board, state) in self._tried

    def is_explored(self, board: Board) -> bool:
        return self.is_revealed or len(self._tried) >= min(ENOUGH_STATES, board.states)

    def current(self, board: Board) -> State | None:
        """The state that was last shown, if the board still has it."""
        if self._current is None or self._current[0] not in board.sources:
            return None
        pairs = list(zip(board.knobs.values(), self._current[1], strict=True))
        if any(label not in labels for labels, label in pairs):
            return None
        return self._current[0], tuple(labels.index(label) for labels, label in pairs)


_places: defaultdict[Hashable, Place] = defaultdict(Place)


def place_in(board: Board, driver_name: str) -> Place:
    if not notebook_io.has_audience():
        return Place()
    return _places[notebook_io.cell_id() or tuple(board.sources), driver_name, tuple(board.knobs)]


def _name(board: Board, state: State) -> _Name:
    return state[0], tuple(board.labels(state[1]))
