"""The shapes that each of the user's lines produced."""

from typing import Any

import torch

from tdtutor.recording.history import Shape, Site

Made = tuple[Shape, str]
_MOST_KEPT = 8


class LineShapes:
    """An observer for the recorder. It keeps what the last call of each run of a line gave."""

    def __init__(self) -> None:
        self._made: dict[tuple[str, int], list[Made]] = {}
        self._latest: tuple[tuple[str, int], Made] | None = None
        self._sites: list[Site] = []  # the calls of the line that is running

    @property
    def made(self) -> dict[tuple[str, int], list[Made]]:
        """By file name and line number, the distinct shapes and dtypes in the order first seen."""
        self._end_line()
        return self._made

    def __call__(self, function: Any, args: Any, kwargs: Any, result: Any, site: Site) -> None:
        tensor = args[0] if result is None else result
        if isinstance(tensor, tuple | list):
            tensor = tensor[0]
        is_again = site in self._sites[:-1]
        if is_again or (self._latest and self._latest[0] != site.place):
            self._end_line()
        if site not in self._sites:
            self._sites.append(site)
        if isinstance(tensor, torch.Tensor):
            shape = tuple(size if type(size) is int else -1 for size in tensor.shape)
            self._latest = site.place, (shape, str(tensor.dtype).removeprefix("torch."))

    def _end_line(self) -> None:
        if self._latest:
            place, made = self._latest
            kept = self._made.setdefault(place, [])
            if made not in kept and len(kept) < _MOST_KEPT:
                kept.append(made)
        self._latest, self._sites = None, []
