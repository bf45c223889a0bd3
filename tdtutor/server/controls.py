"""Buttons for the extension's views. It runs `data-command` with `data-path` on a click."""

from html import escape

from tdtutor.render import markup


def button(html: str, command: str, path: str = "", style: str = "tdtutor-link") -> str:
    return (
        f'<button type="button" class="{style}" data-command="tdtutor:{command}" '
        f'data-path="{escape(path)}">{html}</button>'
    )


def note(text: str) -> str:
    return f'<p class="tdtutor-note">{markup.prose(text)}</p>'
