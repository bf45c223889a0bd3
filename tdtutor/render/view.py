import sys
from typing import Any

_PLAIN_MARKS = str.maketrans("✓✗⚠◀■·○→↓…", "+x!<#.o>v~")


class View:
    """Something with a text form, its `repr`, and an HTML form."""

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
        return {"text/plain": repr(self), "text/html": self.html()}
