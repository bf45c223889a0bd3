import statistics

import torch

from tdtutor.checking import case, hints, same, unchanged

HINTS = [
    "Shapes line up from the right. Which dim of `[shops, days]` lines up with `price`?",
    "`price` is `[shops]`, which is read as a row. Each shop needs its own price on every day.",
    "`price.unsqueeze(-1)` is `[shops, 1]`, and broadcasts over the days.",
]

ONE_DAY_HINTS = [
    "Write down each shape for a single day. What does `squeeze()` leave of `[shops, 1, 1]`?",
    "Name the dim to drop, with `squeeze(-1)`.",
]

STD_HINTS = [
    "Work out `std` by hand for this case. What is it for a single number?",
    "Use `cost.std(-1)` as it is. With one day that is NaN, so return `torch.zeros_like(price)` "
    "in that case.",
]

DEBRIEF = (
    "Three bugs, and each needed its own sizes to show. With as many shops as days, the prices "
    "went to the days and nothing raised. With one day, `squeeze()` made a table of shops against "
    "shops, and `std` gave NaN. So test with a different size on each dim, and then with 1."
)


def misses(forecast, sold, price):
    cost = (forecast.squeeze(-1) - sold).abs() * price.unsqueeze(-1)
    std = cost.std(-1) if cost.shape[-1] > 1 else torch.zeros_like(price)
    return cost, std


SOLUTION = misses


def examples():
    """How far off each forecast is, by shop and day, and each shop's price."""
    yield [[1.0, 2.0], [-3.0, 4.0]], [1.0, 10.0]
    for shops, days in [(3, 3), (2, 5), (4, 2), (1, 4), (3, 1), (1, 1)]:
        off_by = [[(3 * s + d * d) % 7 - 2.5 for d in range(days)] for s in range(shops)]
        if shops == 4:
            off_by[-1] = [0.25] * days  # a std of exactly 0
        yield off_by, [2.0, 1.0, 4.0, 1.75][-shops:]


def check(answer):
    for off_by, prices in examples():
        shops, days = len(off_by), len(off_by[0])
        sold = 20.0 + torch.arange(shops * days).reshape(shops, days)
        forecast = (sold + torch.tensor(off_by)).unsqueeze(-1)
        price = torch.tensor(prices)
        cost = [[abs(loaves) * prices[s] for loaves in row] for s, row in enumerate(off_by)]
        std = [statistics.stdev(row) if days > 1 else 0.0 for row in cost]
        inputs = {"forecast": forecast, "sold": sold, "price": price}
        with case(f"shops = {shops}, days = {days}", **inputs), unchanged(**inputs):
            with hints(*(ONE_DAY_HINTS if days == 1 else HINTS)):
                result = answer(forecast, sold, price)
                is_pair = isinstance(result, tuple | list) and len(result) == 2
                assert is_pair, "Return two tensors: `cost, std`."
                same(result[0], torch.tensor(cost), "cost")
            with hints(*STD_HINTS):
                same(result[1], torch.tensor(std), "std")


def keep_the_bare_squeeze(forecast, sold, price):
    cost = (forecast.squeeze() - sold).abs() * price[:, None]
    return cost, cost.std(-1).nan_to_num()


def guess_the_axis_from_its_size(forecast, sold, price):
    loaves = (forecast[..., 0] - sold).abs()
    cost = loaves * (price if len(price) == loaves.shape[-1] else price[:, None])
    return cost, cost.std(-1).nan_to_num()


def guard_with_a_small_constant(forecast, sold, price):
    cost, _ = misses(forecast, sold, price)
    return cost, cost.std(-1) + 1e-8


def change_the_kind_of_std(forecast, sold, price):
    cost, _ = misses(forecast, sold, price)
    return cost, cost.std(-1, correction=0)


def guard_the_wrong_axis(forecast, sold, price):
    cost, _ = misses(forecast, sold, price)
    return cost, cost.std(-1) if len(cost) > 1 else torch.zeros_like(price)


def return_a_single_zero(forecast, sold, price):
    cost, std = misses(forecast, sold, price)
    return cost, std if cost.shape[-1] > 1 else torch.tensor(0.0)


def reshape_in_place(forecast, sold, price):
    cost = (forecast.squeeze_(-1) - sold).abs() * price[:, None]
    return cost, cost.std(-1).nan_to_num()


def round_the_forecast(forecast, sold, price):
    return misses(forecast.round(), sold, price)


def count_whole_loaves(forecast, sold, price):
    cost = (forecast.squeeze(-1) - sold).long().abs() * price[:, None]
    return cost, cost.std(-1).nan_to_num()


def make_up_the_prices(forecast, sold, price):
    return misses(forecast, sold, 1.5 + torch.arange(len(price)))


def sort_the_prices(forecast, sold, price):
    return misses(forecast, sold, price.sort().values)


def put_a_constant_under_the_root(forecast, sold, price):
    cost, std = misses(forecast, sold, price)
    return cost, (cost.var(-1) + 1e-6).sqrt() if cost.shape[-1] > 1 else std


WRONG = [
    keep_the_bare_squeeze,
    guess_the_axis_from_its_size,
    guard_with_a_small_constant,
    change_the_kind_of_std,
    guard_the_wrong_axis,
    return_a_single_zero,
    reshape_in_place,
    round_the_forecast,
    count_whole_loaves,
    make_up_the_prices,
    sort_the_prices,
    put_a_constant_under_the_root,
]
