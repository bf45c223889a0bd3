"""The widgets of a display, without a browser."""

import ipywidgets as ui

from tdtutor.lesson.widgets import WIDGET_VIEW


class Panel:
    def __init__(self, display):
        model_id = display._repr_mimebundle_()[WIDGET_VIEW]["model_id"]
        root = ui.widgets.widget._instances[model_id]
        self._widgets = list(_inside(root))
        self.screen = root.children[-1]
        self.controls = self._all(ui.ToggleButtons | ui.Dropdown)
        self.cells = [button for button in self._all(ui.Button) if button.tooltip]
        self.buttons = {button.description: button for button in self._all(ui.Button)}

    @property
    def marks(self):
        return [cell.description for cell in self.cells]

    @property
    def html(self):
        return "".join(widget.value for widget in self._all(ui.HTML))

    def _all(self, cls):
        return [widget for widget in self._widgets if isinstance(widget, cls)]


def _inside(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from _inside(child)
