"""The controls. What they show is made elsewhere, and arrives as HTML."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ipywidgets as ui

from tdtutor.render import markup
from tdtutor.render.outcomes import TONES

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

_TINTS = "".join(
    f".tdtutor-map .tdtutor-{status} {{ {markup.tint(tone, 0.22)} }}"
    for status, tone in TONES.items()
)
# ipywidgets marks a view whose kernel has gone. Its buttons would still move, and do nothing.
_GONE = ".tdtutor-panel.jupyter-widgets-disconnected"
_STYLE = f"""<style>
.tdtutor-panel .widget-html-content {{ min-width: 0; line-height: 1.5; align-self: center }}
.tdtutor-panel a[href] {{ color: var(--jp-content-link-color, #1976d2) }}
.tdtutor-panel a[href]:hover {{ text-decoration: underline }}
.tdtutor-panel > .widget-html {{ margin: 0 2px }}
.tdtutor-choice > .widget-html {{ flex: 0 0 7em; overflow-wrap: anywhere }}
.tdtutor-choice .widget-toggle-buttons {{ flex: 1 1 0; margin: 0 }}
.tdtutor-choice .mod-active {{ font-weight: bold }}
.tdtutor-map {{ margin: 8px 2px 2px; padding: 2px; gap: 3px; align-items: center;
  max-height: 26em; overflow: auto }}
.tdtutor-map > .widget-html {{ margin: 0; padding: 0 5px }}
.tdtutor-map .widget-html-content {{ line-height: 1.2 }}
.tdtutor-map > .widget-button {{ margin: 0; width: auto; height: 24px; line-height: 24px;
  padding: 0 0 0 5px; text-align: left }}
.tdtutor-map .tdtutor-current {{ font-weight: bold;
  box-shadow: inset 0 0 0 2px currentColor !important }}
.tdtutor-panel button:focus-visible {{ outline: 2px solid var(--jp-brand-color1) !important }}
{_TINTS}
{_GONE} :is(.tdtutor-choice, .tdtutor-map, .tdtutor-actions, button) {{ display: none }}
{_GONE} .jupyter-widgets-disconnected::before {{ display: none }}
{_GONE}::before {{ content: "The kernel that made this has gone. Run the cells again to use it.";
  font: italic 13px var(--jp-ui-font-family, sans-serif); color: inherit; border: none;
  background: none; text-align: left; padding: 4px 2px }}
</style>"""


def view_of(widget: Any) -> dict[str, Any]:
    """The `tdtutor` mark tells the server extension that HTML stands in for this view."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id, "tdtutor": True}
    return {WIDGET_VIEW: view}


def styled(widget: Any, role: str) -> Any:
    return widget.add_class(f"tdtutor-{role}")


def panel(*children: Any, style: str = "") -> Any:
    sheet = ui.HTML(_STYLE + style, layout={"display": "none"})
    return styled(ui.VBox([sheet, *children]), "panel")


def button(label: str, action: Callable[[], object]) -> Any:
    layout = {"width": "auto", "min_width": "3em", "flex": "0 0 auto"}
    control = ui.Button(description=label, layout=layout)
    control.on_click(lambda _: action())
    return control


def question_panel(
    heading: str, options: Mapping[str, str], choose: Callable[[int], object]
) -> tuple[Any, Any]:
    """`options` maps a button's label to its HTML. Gives the panel, and its place for a reply."""
    screen = ui.HTML()
    rows = [
        ui.HBox([button(label, partial(choose, index)), ui.HTML(option)])
        for index, (label, option) in enumerate(options.items())
    ]
    return panel(ui.HTML(heading), *rows, screen), screen


def action_panel(html: str, actions: Mapping[str, Callable[[], str]]) -> Any:
    screen = ui.HTML()
    buttons = [_reply_button(label, action, screen) for label, action in actions.items()]
    return panel(ui.HTML(html), ui.HBox(buttons), screen)


def _reply_button(label: str, reply: Callable[[], str], screen: Any) -> Any:
    return button(label, lambda: setattr(screen, "value", reply()))
