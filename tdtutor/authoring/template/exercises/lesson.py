import torch

from tdtutor.checking import case, hints, same, unchanged

HINTS = [
    "Which number in the function is true of only some tables?",
    "`table.mean(0)` divides by the rows that are really there.",
]

DEBRIEF = "The 4 was right only for tables of four rows, and nothing raised for the others."


def centre(table):
    return table - table.mean(0)


SOLUTION = centre


def check(answer):
    # First a case that can be worked by hand. Then sizes that hide the bug, differ, or are one.
    tables = [torch.tensor([[1.0, 10.0], [3.0, 30.0]])]
    tables += [torch.rand(shape) for shape in [(4, 3), (5, 2), (1, 3), (3, 1)]]
    for table in tables:
        expected = centre(table)
        with case(f"a table of shape {list(table.shape)}", table=table), unchanged(table=table):
            result = answer(table)
            with hints("Which call drops an axis of size 1?"):
                assert result.ndim == 2, "The result should have rows and columns, like the table."
            same(result, expected)


def one_mean_for_all_columns(table):
    return table - table.mean()


def centre_each_row(table):
    return table - table.mean(1, keepdim=True)


def squeeze_the_result(table):
    return (table - table.mean(0)).squeeze()


# Tempting answers. `tdtutor author check` proves that each is refused.
WRONG = [one_mean_for_all_columns, centre_each_row, squeeze_the_result]
