"""`pytest --tdtutor`: add the diagnosis to each failure's report.

pytest imports this in every project that has tdtutor installed, so without the flag it only
declares the flag.
"""

from collections.abc import Generator
from typing import Any

import pytest

_TITLE = "tdtutor diagnosis"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tdtutor").addoption(
        "--tdtutor",
        action="store_true",
        help="name the key, the cause and the fix under each failure that tdtutor can explain",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("tdtutor"):
        config.pluginmanager.register(_Diagnoser(), "tdtutor-diagnoser")


class _Diagnoser:
    # The old style of wrapper, so that an older pytest can still import this module.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        _add_diagnosis(outcome.get_result(), call)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        _add_diagnosis(report, getattr(report, "call", None))


def _add_diagnosis(report: Any, call: Any) -> None:
    if not report.failed or call is None or call.excinfo is None:
        return
    from tdtutor.diagnosis import diagnose

    found = diagnose(call.excinfo.value)
    if not found.findings:
        return
    if hasattr(report.longrepr, "addsection"):
        # Part of the traceback, so that --show-capture=no and JUnit files keep it.
        report.longrepr.addsection(_TITLE, repr(found))
    else:
        report.sections.append((_TITLE, repr(found)))
