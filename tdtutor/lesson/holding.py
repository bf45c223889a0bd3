"""A prediction whose answer a workshop's lead holds back, while the room votes."""

import threading
import time
from collections.abc import Callable

from tdtutor.render.lessons import Note, letter

_POLL = 0.3  # seconds
_WAIT = "The answer shows here when the lead reveals it."


def vote_note(round: int, chosen: int | None, chosen_in: int, warning: str = "") -> Note:
    """`chosen_in` is the round in which the learner last voted."""
    if chosen is None:
        return Note("info", "The room is voting", (f"Choose an option. {_WAIT}",))
    if chosen_in < round:
        argue = f"You chose {letter(chosen)}. Convince your neighbour, then choose again."
        return Note("warn", "Vote again", (argue,))
    return Note(
        "info", f"Your vote is {letter(chosen)}", (f"You can still change it. {_WAIT}", warning)
    )


class Vigil:
    """Redraws a prediction at each change of round, from a thread, until the hold ends."""

    def __init__(self, held_round: Callable[[], int], redraw: Callable[[], None]) -> None:
        self._held_round, self._redraw = held_round, redraw
        self._thread: threading.Thread | None = None

    def keep(self, round: int) -> None:
        if round and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._run, args=[round], daemon=True)
            self._thread.start()

    def _run(self, shown: int) -> None:
        while shown:
            time.sleep(_POLL)
            if (round := self._held_round()) != shown:
                shown = round
                self._redraw()
