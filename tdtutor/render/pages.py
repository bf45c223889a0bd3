"""A whole HTML page that needs no network and follows the reader's light or dark setting."""

from html import escape

_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.6 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; }
th, td { text-align: left; padding: 3px 10px; border-bottom: 1px solid rgba(128,128,128,0.3); }
code, pre { font: 13px/1.45 Menlo, Consolas, "DejaVu Sans Mono", monospace; }
pre { overflow-x: auto; margin: 0.4rem 0; }
img { max-width: 100%; height: auto; }
blockquote { margin-left: 0; padding-left: 1rem; border-left: 4px solid rgba(128,128,128,0.4); }
"""


def page(title: str, body: str, style: str = "", reload_seconds: float | None = None) -> str:
    reload = ""
    if reload_seconds:
        reload = f'<meta http-equiv="refresh" content="{max(round(reload_seconds), 1)}">'
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">{reload}'
        f"<title>{escape(title)}</title><style>{_STYLE}{style}</style></head>\n"
        f"<body>\n{body}\n</body></html>\n"
    )
