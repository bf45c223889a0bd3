import inspect
from contextlib import suppress

import torch
from tensordict import TensorDict

from tdtutor.checking import WrongAnswer, case, hints, same, unchanged

HINTS = [
    "What does the constructor do with a keyword that is not one of its parameters?",
    "Ask the class that you were given which options it has, as the lesson asked `TensorDict`.",
    "Keep the options whose names are in `inspect.signature(table_class).parameters`, and return "
    "the names of the others, sorted.",
]

COLUMN_HINTS = [
    "Look at the names of the columns in this case. Which of them is also a parameter?",
    "With `**columns`, a column called `lock` is passed as the option `lock`.",
    "Pass the columns as one dict, in the first argument.",
]

DEBRIEF = (
    "The mix-up runs both ways: an unknown option becomes a leaf, and a column called `lock` or "
    "`device` becomes an option. A dict keeps the data apart, and the installed signature says "
    "which options exist. Show the user what you left out, since a typo dropped in silence is "
    "one more silent bug."
)


def load_log(table_class, columns, options):
    rows = len(next(iter(columns.values())))
    known = inspect.signature(table_class).parameters
    kept = {name: value for name, value in options.items() if name in known}
    return table_class(columns, batch_size=[rows], **kept), sorted(options.keys() - kept)


SOLUTION = load_log


class OtherRelease(TensorDict):
    """Has `_run_checks` and `frozen`, and lacks `lock`."""

    def __init__(self, source=None, batch_size=None, _run_checks=True, *, frozen=False, **leaves):
        super().__init__(source, batch_size, lock=frozen, **leaves)
        self.ran_checks = _run_checks


class LenientRelease(TensorDict):
    """Ignores the keywords that it does not know."""

    def __init__(self, source=None, batch_size=None, lock=False, **ignored):
        super().__init__(source, batch_size, lock=lock)


class OldRelease(TensorDict):
    """Has no `**kwargs`."""

    def __init__(self, source=None, batch_size=None, lock=False):
        super().__init__(source, batch_size, lock=lock)


def check(answer):
    plain, awkward = ["badge", "hour"], ["badge", "lock", "device", "source", "names"]
    cpu = torch.device("cpu")
    # The class, rows, column names, options, those to leave out, and what the rest must do.
    cases = [
        (TensorDict, 5, plain, {}, [], {"is_locked": False, "device": None}),
        (TensorDict, 5, plain, {"lock": True}, [], {"is_locked": True}),
        (TensorDict, 4, plain, {"_run_checks": False}, ["_run_checks"], {}),
        (TensorDict, 1, ["badge", "lock"], {}, [], {"is_locked": False}),
        (TensorDict, 3, awkward, {"names": ["visit"]}, [], {"names": ["visit"]}),
        (
            TensorDict,
            2,
            plain,
            {"lokc": True, "device": "cpu", "hour": 9, "devise": "cpu"},
            ["devise", "hour", "lokc"],
            {"device": cpu, "is_locked": False},
        ),
        (
            OtherRelease,
            4,
            plain,
            {"_run_checks": False, "frozen": True, "lock": False},
            ["lock"],
            {"ran_checks": False, "is_locked": True},
        ),
        (LenientRelease, 3, plain, {"lokc": True}, ["lokc"], {}),
        (OldRelease, 6, ["_id", "door"], {"lock": True, "x": 1}, ["x"], {"is_locked": True}),
    ]
    for table_class, rows, names, options, left_out, effects in cases:
        columns = {name: torch.randint(24, (rows,)) for name in names}
        columns[names[0]] = torch.rand(rows, 2)
        if "hour" in columns:
            columns["hour"] = torch.randint(24, (rows, 2))
        expected = TensorDict(columns, batch_size=[rows]).clone()
        label = f"`{table_class.__name__}` with the options `{options}`"
        fitting = COLUMN_HINTS if "lock" in columns else HINTS
        with case(label, columns=columns), hints(*fitting):
            with unchanged(columns=columns, options=options):
                result = answer(table_class, columns, options)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise WrongAnswer("Return two things: the table, and the options left out.")
            table, reported = result
            if not isinstance(table, table_class):
                raise WrongAnswer(f"The table should be a `{table_class.__name__}`.")
            same(table, expected, "table")
            if reported != left_out:
                raise WrongAnswer(f"You list {reported} as left out. It should be {left_out}.")
            for name, wanted in effects.items():
                if (got := getattr(table, name)) != wanted:
                    raise WrongAnswer(f"`table.{name}` is {got}, but should be {wanted}.")


def _keeping(known, table_class, columns, options):
    rows = len(next(iter(columns.values())))
    kept = {name: value for name, value in options.items() if name in known}
    return table_class(columns, batch_size=[rows], **kept), sorted(options.keys() - kept.keys())


def drop_every_option(table_class, columns, options):
    return _keeping([], table_class, columns, options)


def drop_private_options(table_class, columns, options):
    public = [name for name in options if not name.startswith("_")]
    return _keeping(public, table_class, columns, options)


def list_todays_options(table_class, columns, options):
    return _keeping(["device", "names", "non_blocking", "lock"], table_class, columns, options)


def columns_as_keywords(table_class, columns, options):
    table, left_out = load_log(table_class, columns, options)
    kept = {name: value for name, value in options.items() if name not in left_out}
    return table_class(**columns, **kept, batch_size=table.batch_size), left_out


def report_but_pass_nothing(table_class, columns, options):
    return load_log(table_class, columns, {})[0], load_log(table_class, columns, options)[1]


def delete_from_the_settings(table_class, columns, options):
    table, left_out = load_log(table_class, columns, options)
    for name in left_out:
        del options[name]
    return table, left_out


def guess_the_batch_size(table_class, columns, options):
    table, left_out = load_log(table_class, columns, options)
    table.batch_size = TensorDict(columns).auto_batch_size_().batch_size
    return table, left_out


def keep_whatever_does_not_raise(table_class, columns, options):
    accepted = []
    for name in options:
        with suppress(TypeError, ValueError):
            _keeping([name], table_class, columns, options)
            accepted.append(name)
    return _keeping(accepted, table_class, columns, options)


def drop_private_columns(table_class, columns, options):
    public = {name: column for name, column in columns.items() if not name.startswith("_")}
    return load_log(table_class, public, options)


def count_the_badges(table_class, columns, options):
    table, left_out = load_log(table_class, columns, options)
    table.batch_size = [len(columns["badge"])]
    return table, left_out


WRONG = [
    drop_every_option,
    drop_private_options,
    list_todays_options,
    columns_as_keywords,
    report_but_pass_nothing,
    delete_from_the_settings,
    guess_the_batch_size,
    keep_whatever_does_not_raise,
    drop_private_columns,
    count_the_badges,
]
