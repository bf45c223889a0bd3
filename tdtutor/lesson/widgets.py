"""The controls. What they show is made elsewhere, and arrives as HTML."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import ipywidgets as ui

from tdtutor.render import markup

MOST_BUTTONS = 8
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def view_of(widget: Any) -> dict[str, Any]:
    """The `tdtutor` mark tells the server extension that HTML stands in for this view."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id, "tdtutor": True}
    return {WIDGET_VIEW: view}


def comparison_panel(
    variants: Sequence[str],
    knobs: Mapping[str, Sequence[str]],
    paint: Callable[[str, tuple[int, ...], Callable[[str], None]], None],
    first_setting: tuple[int, ...],
    first_html: str,
) -> Any:
    """`paint(variant, setting, put)` calls `put` with HTML, once or more."""
    style = {"button_width": "auto"}
    toggle = ui.ToggleButtons(options=list(variants), style=style)
    controls = [
        ui.SelectionSlider(options=labels, index=index, continuous_update=False)
        if len(labels) > MOST_BUTTONS
        else ui.ToggleButtons(options=labels, index=index, style=style)
        for labels, index in zip(knobs.values(), first_setting, strict=True)
    ]
    screen = ui.HTML(first_html)

    def put(html: str) -> None:
        screen.value = html

    def repaint(_change: object) -> None:
        paint(toggle.value, tuple(control.index for control in controls), put)

    rows = []
    for name, control in zip(("variant", *knobs), (toggle, *controls), strict=True):
        control.observe(repaint, "value")
        label = ui.HTML(markup.text(name), layout={"min_width": "7em"})
        rows.append(ui.HBox([label, control]))
    return ui.VBox([*rows, screen])


def question_panel(heading: str, options: Mapping[str, str], choose: Callable[[int], str]) -> Any:
    """`options` maps a button's label to its HTML; `choose(index)` gives the reply."""
    screen = ui.HTML()
    rows = [
        ui.HBox([_button(label, partial(choose, index), screen), ui.HTML(option)])
        for index, (label, option) in enumerate(options.items())
    ]
    return ui.VBox([ui.HTML(heading), *rows, screen])


def action_panel(html: str, actions: Mapping[str, Callable[[], str]]) -> Any:
    screen = ui.HTML()
    buttons = [_button(label, action, screen) for label, action in actions.items()]
    return ui.VBox([ui.HTML(html), ui.HBox(buttons), screen])


def _button(label: str, action: Callable[[], str], screen: Any) -> Any:
    layout = {"width": "auto", "min_width": "3em", "flex": "0 0 auto"}
    button = ui.Button(description=label, layout=layout)
    button.on_click(lambda _: setattr(screen, "value", action()))
    return button
