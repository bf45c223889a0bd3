import torch

from tdtutor.checking import case, same

HINTS = [
    "Which number in the function is true of only some tables?",
    "`table.mean(0)` divides by the rows that are really there.",
]

DEBRIEF = "The 4 was right only for tables of four rows, and nothing raised for the others."


def centre(table):
    return table - table.mean(0)


SOLUTION = centre


def check(answer):
    # Sizes that hide the bug, sizes that all differ, and a size of one.
    for rows, columns in [(4, 3), (5, 2), (1, 3), (3, 1)]:
        table = torch.rand(rows, columns)
        expected = centre(table)
        with case(f"{rows} rows and {columns} columns", table=table):
            same(answer(table), expected)


def one_mean_for_all_columns(table):
    return table - table.mean()


def centre_each_row(table):
    return table - table.mean(1, keepdim=True)


def squeeze_the_result(table):
    return (table - table.mean(0)).squeeze()


# Tempting answers. `tdtutor author check` proves that each is refused.
WRONG = [one_mean_for_all_columns, centre_each_row, squeeze_the_result]
