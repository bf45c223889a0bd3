import sys
from typing import Any

from tdtutor.render.facts import FACTS_MIME, Facts, as_data, stored_form

_PLAIN_MARKS = str.maketrans("✓✗⚠◀■·○→↓…", "+x!<#.o>v~")


class View:
    """Something with a text form, its `repr`, and an HTML form."""

    def __init_subclass__(cls) -> None:
        # Inherited facts would not cover what this class draws.
        if "facts" not in vars(cls) and vars(cls).keys() & {"__repr__", "html"}:
            cls.facts = View.facts  # type: ignore[method-assign]

    def facts(self) -> Facts | None:
        """All that the two forms say, by name, and the same on every machine.

        `tdtutor author check` lets the forms be reworded while these hold. With None, any change
        to either form fails it.
        """
        return None

    def __str__(self) -> str:
        """The text, in characters that `print` can write: a pipe on Windows lacks most."""
        text, encoding = repr(self), getattr(sys.stdout, "encoding", None) or "utf-8"
        if not encoding.lower().startswith("utf"):
            text = text.translate(_PLAIN_MARKS)
        return text.encode(encoding, "backslashreplace").decode(encoding)

    def html(self) -> str:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self.html()

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        forms, facts = {"text/plain": repr(self), "text/html": self.html()}, self.facts()
        return forms if facts is None else forms | {FACTS_MIME: stored_form(facts)}


@as_data.register
def _view(view: View) -> Any:
    facts = view.facts()
    return [repr(view), view.html()] if facts is None else as_data(facts)
