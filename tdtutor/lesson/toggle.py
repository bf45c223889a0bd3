"""The live form of `compare`: buttons for the variant and each knob, a map, and one state."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import ipywidgets as ui

from tdtutor.lesson import widgets
from tdtutor.lesson.places import Place
from tdtutor.render import markup
from tdtutor.render.comparisons import Board, State, notes_html, state_html
from tdtutor.render.elements import STYLE

MOST_BUTTONS = 8
COVERED = "?"
_INTERRUPTED = "Interrupted. Pick it again to retry."


class Toggle:
    """`run(state)` adds an outcome to the board. `edit_warning()` says if the code has changed."""

    def __init__(
        self,
        board: Board,
        place: Place,
        run: Callable[[State], object],
        edit_warning: Callable[[], str],
    ) -> None:
        self._board, self._run, self._edit_warning = board, run, edit_warning
        variant, setting = opening = place.current(board) or board.opening()
        self._is_moving_controls = False
        # Learners flip back and forth. A state looks the same until another one has run.
        self._html_of = lru_cache(MOST_BUTTONS)(
            lambda state, _outcomes: state_html(board, state, _INTERRUPTED)
        )
        self._variant = _chooser(list(board.sources), list(board.sources).index(variant))
        self._knobs = list(map(_chooser, board.knobs.values(), setting))
        self._map = Map(board, place, self._pick)
        self._map.move_to(opening)
        self._notes = ui.HTML(notes_html(board))
        self._screen = ui.HTML(state_html(board, opening, "Not run yet."))
        rows = []
        controls = [self._variant, *self._knobs]
        for name, control in zip(("variant", *board.knobs), controls, strict=True):
            control.observe(self._follow_controls, "index")
            rows.append(widgets.styled(ui.HBox([ui.HTML(markup.text(name)), control]), "choice"))
        self.panel = widgets.panel(*rows, self._map.box, self._notes, self._screen, style=STYLE)
        widgets.styled(self.panel, "toggle")  # JupyterLab scrolls this into view

    def warn_of_edits(self) -> bool:
        """Returns whether a warning is up."""
        if warning := self._edit_warning():
            self._notes.value = markup.card("warn", warning)
        return bool(warning)

    def _follow_controls(self, _change: object) -> None:
        if not self._is_moving_controls:
            self._show((self._variant.value, tuple(knob.index for knob in self._knobs)))

    def _pick(self, state: State) -> None:
        self._is_moving_controls = True
        try:
            self._variant.value = state[0]
            for knob, index in zip(self._knobs, state[1], strict=True):
                knob.index = index
        finally:
            self._is_moving_controls = False
        self._show(state)

    def _show(self, state: State) -> None:
        board = self._board
        if state not in board.outcomes:
            with suppress(KeyboardInterrupt):
                self._screen.value = state_html(board, state, "Running… Interrupt to stop.")
                self._run(state)
        self._screen.value = self._html_of(state, len(board.outcomes))
        self._map.move_to(state)
        self.warn_of_edits()


class Map:
    """A button for each state. In a lesson, its outcome is covered until the learner tries it."""

    def __init__(self, board: Board, place: Place, pick: Callable[[State], None]) -> None:
        self._board, self._place = board, place
        self._is_covered = board.is_lesson and not place.is_revealed
        self._current: State | None = None
        self._cells: dict[State, Any] = {}
        # A widget's own layout and style are two more models to send, so the cells share theirs.
        layout = ui.Layout()
        text = partial(ui.HTML, layout=layout, style=ui.HTML.style.klass())
        button = partial(ui.Button, layout=layout, style=ui.ButtonStyle())
        children = [text(f"<b>{markup.text(name)}</b>") for name in (*board.knobs, *board.sources)]
        for setting in board.settings():
            labels = map(markup.text, board.labels(setting))
            children += [text(f'<span style="{markup.MONO}">{label}</span>') for label in labels]
            for state in ((variant, setting) for variant in board.sources):
                tooltip = ", ".join(filter(None, [state[0], board.describe(setting)]))
                cell = self._cells[state] = button(tooltip=tooltip, **self._look(state))
                cell.on_click(lambda _, state=state: pick(state))
                children.append(cell)
        tracks = ["minmax(min-content, max-content)"] * len(board.knobs)
        tracks += ["minmax(5em, 8.5em)"] * len(board.sources)
        grid = ui.GridBox(children, layout={"grid_template_columns": " ".join(tracks)})
        self._reveal = widgets.button("Reveal all", self._reveal_all)
        self._advice = ui.HTML(markup.faint(f"Guess what is under each {COVERED}, then try it."))
        footer = widgets.styled(ui.HBox([self._reveal, self._advice] * self._is_covered), "actions")
        self.box = ui.VBox([widgets.styled(grid, "map"), footer])

    def move_to(self, state: State) -> None:
        left, self._current = self._current, state
        self._place.visit(self._board, state)
        for each in (state, left):
            if each in self._cells:
                self._draw(each)
        if self._is_covered and all(self._place.has_tried(self._board, s) for s in self._cells):
            self._uncover()
        self._mark_explored()

    def _reveal_all(self) -> None:
        self._place.is_revealed = True
        self._uncover()
        self._mark_explored()

    def _mark_explored(self) -> None:
        """JupyterLab unfolds the lesson when it sees this class."""
        if self._place.is_explored(self._board):
            widgets.styled(self.box, "explored")

    def _uncover(self) -> None:
        self._is_covered = False
        for state in self._cells:
            self._draw(state)
        # The button stays: hiding it would drop the focus, and Shift+Enter would do nothing.
        self._reveal.description, self._advice.value = "All revealed", ""

    def _draw(self, state: State) -> None:
        cell = self._cells[state]
        with cell.hold_sync():
            for name, value in self._look(state).items():
                setattr(cell, name, value)

    def _look(self, state: State) -> dict[str, Any]:
        is_covered = self._is_covered and not self._place.has_tried(self._board, state)
        outcome = None if is_covered else self._board.outcomes.get(state)
        classes = [f"tdtutor-{outcome.status}"] if outcome else []
        classes += ["tdtutor-current"] * (state == self._current)
        mark = COVERED if is_covered else self._board.mark(state)
        return {"description": mark, "_dom_classes": tuple(classes)}


def _chooser(labels: Sequence[str], index: int) -> Any:
    if len(labels) > MOST_BUTTONS:
        return ui.Dropdown(options=labels, index=index)
    return ui.ToggleButtons(options=labels, index=index, style={"button_width": "auto"})
