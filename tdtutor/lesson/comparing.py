"""`compare`: run variants of some code side by side, over the values of its knobs."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from itertools import islice, product
from typing import Any

from tdtutor.checks.follow.drawing import Drawer
from tdtutor.course.sources import Source, locate
from tdtutor.errors import UserError
from tdtutor.layout.summaries import literal_of, summary_of
from tdtutor.lesson import notebook_io
from tdtutor.lesson.definitions import (
    definitions_behind,
    edited_version,
    failed_edits,
    outdated_names,
    with_latest_edits,
)
from tdtutor.lesson.places import place_in
from tdtutor.lesson.running import failure, run
from tdtutor.records import Outcome
from tdtutor.render.comparisons import (
    Board,
    State,
    comparison_html,
    comparison_text,
    edit_notes,
    edited_since_note,
    failed_edit_note,
)
from tdtutor.render.facts import Facts, fields_of
from tdtutor.render.markup import clip
from tdtutor.render.outcomes import without_digests
from tdtutor.render.view import View
from tdtutor.trace.elements.pieces import Description

MOST_STATES_UP_FRONT = 64
MOST_KNOB_VALUES = 1000


def compare(
    driver: Callable[..., object], variants: Mapping[str, Any], /, **knobs: Iterable[Any] | bool
) -> "Comparison":
    """Call `driver(variant, **knob_values)` for every variant at every value of every knob.

    The driver returns what should be shown. A state is wrong if the driver fails an assertion, or
    returns NaN or a display with findings. Each run is seeded alike. The first 64 states run at
    once, the rest on demand.

    If the driver calls `mark`, each state has a picture of its data. `follow=True` draws without
    a `mark`, `follow=False` never draws, and `follow="strict"` also counts a leak as wrong.
    """
    comparison = Comparison(driver, variants, knobs)
    try:
        comparison.run_up_front()
    except KeyboardInterrupt:
        notebook_io.display_now(comparison)
        raise
    return comparison


class Comparison(View):
    def __init__(
        self, driver: Callable[..., object], variants: Mapping[str, Any], knobs: Mapping[str, Any]
    ) -> None:
        knobs = dict(knobs)
        # With a sequence of values, `follow` is a knob like any other.
        is_option = isinstance(knobs.get("follow"), bool | str)
        self._follow = knobs.pop("follow") if is_option else None
        if self._follow not in (None, True, False, "strict"):
            raise UserError(f'`follow` is {self._follow!r}. Give it True, False or "strict".')
        _check_call(driver, variants, knobs)
        given = {str(name): variant for name, variant in variants.items()}
        self._driver = driver
        self._variants = with_latest_edits(given)
        self._knobs = {name: _values_of(name, values) for name, values in knobs.items()}
        used = definitions_behind([driver, *self._variants.values(), *self._knobs.values()])
        self._up_to_date = [each for each in used if edited_version(each) is None]
        swapped = [name for name in given if self._variants[name] is not given[name]]
        self._sources = {name: _source(variant) for name, variant in self._variants.items()}
        self._outcomes: dict[State, Outcome] = {}
        notes = edit_notes(swapped, outdated_names(used, self._variants.values()))
        if failed := failed_edits(used, notebook_io.cells_run()):
            notes += (failed_edit_note(failed),)
        self._board = Board(
            {name: source.text for name, source in self._sources.items()},
            {name: _labels(values) for name, values in self._knobs.items()},
            self._outcomes,
            notes=notes,
            is_lesson=notebook_io.in_lesson(),
        )
        self._place = place_in(self._board, getattr(driver, "__name__", ""))

    def run_up_front(self) -> None:
        settings = product(*(range(len(values)) for values in self._knobs.values()))
        every_state = ((name, setting) for setting in settings for name in self._variants)
        states = list(islice(every_state, MOST_STATES_UP_FRONT))
        if (current := self._place.current(self._board)) and current not in states:
            states.append(current)
        with notebook_io.progress_line() as report:
            for number, (variant, setting) in enumerate(states, 1):
                what = ", ".join(filter(None, [variant, self._board.describe(setting)]))
                report(f"Running {number} of {len(states)}: {what}. Interrupt to stop.")
                self._run((variant, setting))

    def outcome(self, variant: str, /, **knob_values: Any) -> Outcome:
        """The outcome of one state: `.status` is "ok", "wrong" or "error"."""
        if variant not in self._variants or knob_values.keys() != self._knobs.keys():
            raise UserError(
                f"Name one of the variants {list(self._variants)}, "
                f"and give a value for each of the knobs {list(self._knobs)}."
            )
        setting = []
        for knob, values in self._knobs.items():
            summaries = [summary_of([value]) for value in values]
            if (wanted := summary_of([knob_values[knob]])) not in summaries:
                raise UserError(f"{knob} has no such value. Pick one of {self._board.knobs[knob]}.")
            setting.append(summaries.index(wanted))
        return self._run((variant, tuple(setting)))

    def outcomes(self) -> dict[tuple[str, str], Outcome]:
        """Every state that has run, by its variant and its knobs, as in ("buggy", "rows=8")."""
        runs = self._outcomes.items()
        return {(name, self._board.describe(setting)): each for (name, setting), each in runs}

    def facts(self) -> Facts:
        facts = fields_of(self._board)
        del facts["outcomes"]
        runs = self.outcomes().items()
        return facts | {f"`{name}`{knobs and ' at '}{knobs}": each for (name, knobs), each in runs}

    def __repr__(self) -> str:
        return comparison_text(self._board)

    def html(self) -> str:
        return comparison_html(self._board)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from tdtutor.lesson import widgets
        from tdtutor.lesson.toggle import Toggle

        toggle = Toggle(self._board, self._place, self._run, self._edit_warning)
        notebook_io.after_each_cell(toggle.warn_of_edits)
        return super()._repr_mimebundle_() | widgets.view_of(toggle.panel)

    def _edit_warning(self) -> str:
        if names := outdated_names(self._up_to_date, ()):
            return edited_since_note(names)
        names = failed_edits(self._up_to_date, notebook_io.cells_run())
        return failed_edit_note(names) if names else ""

    def _run(self, state: State) -> Outcome:
        if state not in self._outcomes:
            variant, setting = state
            pairs = zip(self._knobs.items(), setting, strict=True)
            values = {knob: _own_copy(choices[at]) for (knob, choices), at in pairs}
            call = functools.partial(self._driver, self._variants[variant], **values)
            said = Description() if self._follow else None
            drawer = Drawer(self._variants[variant], said, has_driver=True)
            self._outcomes[state] = run(
                call,
                failure,
                self._sources[variant],
                None if self._follow is False else drawer,
                counts_leaks=self._follow == "strict",
            )
        return self._outcomes[state]


def _check_call(driver: Any, variants: Any, knobs: Mapping[str, Any]) -> None:
    example = 'compare(driver, {"buggy": f, "fixed": g}, rows=[8, 9])'
    if not callable(driver):
        raise UserError(f"compare's first argument must be a function, as in {example}.")
    if not isinstance(variants, Mapping) or not variants:
        raise UserError(f"compare's second argument must be a dict of variants, as in {example}.")
    try:
        signature = inspect.signature(driver)
    except ValueError:  # a builtin with no signature
        return
    try:
        signature.bind(None, **dict.fromkeys(knobs))
    except TypeError as error:
        wanted = ", ".join(["variant", *knobs])
        raise UserError(
            f"compare calls driver({wanted}), but this driver takes {signature}: {error}. "
            "Give it one parameter for the variant and one named after each knob."
        ) from None


def _values_of(knob: str, values: Any) -> tuple[Any, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise UserError(f"The knob {knob} must be a sequence of values. Write {knob}=[...].")
    if isinstance(values, set | frozenset):
        values = sorted(values, key=summary_of)
    taken = tuple(islice(values, MOST_KNOB_VALUES + 1))
    if not 0 < len(taken) <= MOST_KNOB_VALUES:
        size = f"more than {MOST_KNOB_VALUES:,}" if taken else 0
        raise UserError(f"The knob {knob} has {size} values. Give it 1 to {MOST_KNOB_VALUES:,}.")
    return taken


def _labels(values: tuple[Any, ...]) -> tuple[str, ...]:
    names = [getattr(v, "__name__", None) if callable(v) else None for v in values]
    labels = [
        clip(" ".join((name or without_digests(summary_of(value))).split()), 40) or "''"
        for name, value in zip(names, values, strict=True)
    ]
    if len(set(labels)) < len(labels):
        labels = [f"{label} (#{number})" for number, label in enumerate(labels, 1)]
    return tuple(labels)


def _own_copy(value: Any) -> Any:
    """A variant that changes a knob's value in place must not change it for the next run."""
    if type(value) is object:
        return value
    try:
        return copy.deepcopy(value)
    except Exception:
        return value


def _source(variant: Any) -> Source:
    source = locate(variant)
    if source and isinstance(variant, functools.partial):
        bound = [literal_of(value) for value in variant.args]
        bound += [f"{name}={literal_of(v)}" for name, v in variant.keywords.items()]
        comment = f"# with {', '.join(bound)}\n"
        first_line = source.first_line - comment.count("\n")
        return Source(comment + source.text, source.filename, first_line)
    if inspect.isroutine(variant) or inspect.isclass(variant):
        return source or Source(f"# the source of {variant.__name__} is not available")
    return Source(summary_of(variant))
