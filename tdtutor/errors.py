class UserError(Exception):
    """Bad input. The message names the cause and the next step, so it needs no traceback."""

    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self}"]
