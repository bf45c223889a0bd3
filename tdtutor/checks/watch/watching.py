"""`watch()`: catch shape bugs that raise nothing."""

from collections.abc import Callable
from typing import Any, Self

from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from tdtutor.checks.watch.broadcasts import Broadcasts
from tdtutor.checks.watch.calls import Check
from tdtutor.checks.watch.single_rows import SingleRows
from tdtutor.checks.watch.sites import Log
from tdtutor.records import Finding
from tdtutor.render.findings import Findings

_NOTHING = "watch saw no accidental broadcast, lost batch axis or spread of one element."


class _CheckingMode(TorchFunctionMode):
    def __init__(self, checks: dict[object, Check]) -> None:
        super().__init__()
        self.checks = checks

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **kwargs) if kwargs else func(*args)
        if is_dynamo_compiling():
            return result
        check = self.checks.get(func)
        if check is not None:
            try:  # noqa: SIM105 (`suppress` would cost more than most checks do)
                check(args, kwargs, result)
            except Exception:
                pass  # An exotic tensor, such as a ragged one, must not stop the user's code.
        return result


class Watch:
    """The findings of a `with watch()` block, readable during it and after it."""

    def __init__(self) -> None:
        self._log = Log()
        self._modes: list[_CheckingMode] = []

    @property
    def findings(self) -> list[Finding]:
        return list(self._log.findings.values())

    def __enter__(self) -> Self:
        mode = _CheckingMode(Broadcasts(self._log).checks() | SingleRows(self._log).checks())
        mode.__enter__()
        self._modes.append(mode)
        return self

    def __exit__(self, *raised: Any) -> None:
        self._modes.pop().__exit__(*raised)

    def __repr__(self) -> str:
        return repr(Findings(self.findings, nothing=_NOTHING))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return Findings(self.findings, nothing=_NOTHING)._repr_mimebundle_(**options)


def watch() -> Watch:
    """Use as `with watch() as w:`, then read `w.findings` or display `w`.

    It reports, once a line and only in your own code: [N] against [N, 1] growing to [N, N],
    a `squeeze()` that removes a batch axis of one, and `std` or `var` over one element.
    """
    return Watch()
