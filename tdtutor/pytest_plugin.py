"""`pytest --tdtutor` adds the diagnosis to each failure, and `--tdtutor-strict` watches each test.

pytest imports this in every project that has tdtutor installed, so without a flag it only
declares the flags.
"""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

import tdtutor
from tdtutor.errors import UserError

_TITLE = "tdtutor diagnosis"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tdtutor").addoption
    add(
        "--tdtutor",
        action="store_true",
        help="name the key, the cause and the fix under each failure that tdtutor can explain",
    )
    add(
        "--tdtutor-strict",
        action="store_true",
        help="also run each test under tdtutor.watch, and fail it on a finding",
    )
    add("--tdtutor-values", action="store_true", help="be strict about NaN and infinity too")
    add(
        "--tdtutor-follow",
        action="store_true",
        help="be strict about rows, episodes and padding that reach each other too",
    )
    add(
        "--tdtutor-include",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="be strict about an installed package, as about your own code",
    )
    add("--tdtutor-json", type=Path, metavar="FILE", help="write the findings to this file")


def pytest_configure(config: pytest.Config) -> None:
    options = config.option
    implied = options.tdtutor_values or options.tdtutor_follow or options.tdtutor_include
    is_strict = bool(options.tdtutor_strict or implied)
    if is_strict or options.tdtutor or options.tdtutor_json:
        try:
            config.pluginmanager.register(_Diagnoser(config, is_strict), "tdtutor-diagnoser")
        except UserError as error:
            raise pytest.UsageError(str(error)) from None


class _Diagnoser:
    def __init__(self, config: pytest.Config, is_strict: bool) -> None:
        from tdtutor.checks.run_report import RunReport

        self._options = options = config.option
        self._is_strict = is_strict
        self._is_worker = hasattr(config, "workerinput")  # of pytest-xdist
        self._report = RunReport(
            None if self._is_worker else options.tdtutor_json, "--tdtutor-json"
        )
        self._watched: Any = None
        if is_strict:
            self._watch()  # A wrong package name stops the run here.

    def _watch(self) -> Any:
        given = self._options
        return tdtutor.watch(given.tdtutor_values, given.tdtutor_include, given.tdtutor_follow)

    # The old style of wrapper, so that an older pytest can still import this module.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        # Fixtures are left out: one may serve many tests.
        watched = self._watch() if self._is_strict else None
        if watched:
            watched.__enter__()
        outcome = yield
        if watched:
            # unittest catches a test's error, and pytest keeps it on the item.
            caught = [
                (each.type, each.value, each.tb) for each in getattr(item, "_excinfo", None) or ()
            ]
            watched.__exit__(*(outcome.excinfo or next(iter(caught), (None, None, None))))
        # Only now: each subtest makes a report too, while the watch is still open.
        self._watched = watched

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        watched, self._watched = self._watched, None
        _annotate(report, call, watched)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        _annotate(report, getattr(report, "call", None), None)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if entry := getattr(report, "tdtutor", None):
            self._report.add(entry)

    pytest_collectreport = pytest_runtest_logreport

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._report.write()
        if self._saw_nothing() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._is_strict and not self._options.collectonly:
            terminalreporter.section("tdtutor", red=self._saw_nothing())
            terminalreporter.line(self._report.summary())

    def _saw_nothing(self) -> bool:
        is_judged = self._is_strict and not (self._is_worker or self._options.collectonly)
        return is_judged and not self._report.checked


def _annotate(report: Any, call: Any, watched: Any) -> None:
    from tdtutor.checks.run_report import entry_for

    diagnosed = None
    if report.failed and call is not None and call.excinfo is not None:
        diagnosed = tdtutor.diagnose(call.excinfo.value)
        if diagnosed.findings or diagnosed.errors:
            _add_section(report, _TITLE, repr(diagnosed))
    if watched and watched.findings:
        if report.passed or (report.skipped and not hasattr(report, "wasxfail")):
            report.outcome, report.longrepr = "failed", f"tdtutor watch: {watched!r}"
        elif report.failed:
            _add_section(report, "tdtutor watch", repr(watched))
    if watched or (diagnosed and diagnosed.findings):
        # Plain data on the report, which pytest-xdist carries back from its workers.
        report.tdtutor = entry_for(report.nodeid, watched, diagnosed)


def _add_section(report: Any, title: str, text: str) -> None:
    if hasattr(report.longrepr, "addsection"):
        # Part of the traceback, so that --show-capture=no and JUnit files keep it.
        report.longrepr.addsection(title, text)
    else:
        report.sections.append((title, text))
