"""`show`: draw the layout of a value."""

from tdtutor.layout.describing import family_of, holds_data, layout_of, lineup_of
from tdtutor.render.pictures import Drawing


def show(value: object) -> Drawing:
    """Draw a TensorDict, lazy stack, tensor, spec or dict; or a list of them side by side.

    A bar sets batch axes apart from feature axes, as in `[4 | 3]`. Output is bounded, and
    anomalies come first. The `repr` of the result is its text view.
    """
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        entries_hold_data = (holds_data(e) or family_of(e) == "sequence" for e in value)
        if not value or any(entries_hold_data):
            return Drawing(lineup_of(value))
    return Drawing(layout_of(value))
