"""What a rule hands to the search for an origin. It holds live values, so it is never kept."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, eq=False)
class Suspects:
    """The values that the first finding is about, and the way in which they are wrong."""

    values: tuple[object, ...] = ()
    aspect: str = ""  # "shape", "dtype", "device", "values", "presence", ...
    sizes: tuple[int, ...] = ()  # the two that clash, where there are two
    is_ranked: bool = False  # whether the first value is known to be the odd one
