"""`show`: draw the layout of a value."""

from tdtutor.adapters.objects import is_a, items_of
from tdtutor.layout.describing import are_fields, family_of, holds_data, layout_of, lineup_of
from tdtutor.render.pictures import Drawing


def show(value: object) -> Drawing:
    """Draw a TensorDict, lazy stack, tensor, spec or dict; or a list of them side by side.

    A bar sets batch axes apart from feature axes, as in `[4 | 3]`. A short tuple, such as `(x, y)`,
    is drawn as the fields of one value. Output is bounded, and anomalies come first. The `repr` of
    the result is its text view.
    """
    if is_a(value, "list", "tuple", "deque") and not are_fields(value):
        entries = items_of(value) or []
        if not entries or any(holds_data(e) or family_of(e) == "sequence" for e in entries):
            return Drawing(lineup_of(entries))
    return Drawing(layout_of(value, opens_views=True))
