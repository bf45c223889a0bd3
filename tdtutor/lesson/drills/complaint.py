"""The colleague's message that opens a drill's notebook, with its curve."""

import base64
import io
import math

from tdtutor.course.notebooks import Cell
from tdtutor.lesson.drills.catalogue import Symptom

_PICTURE = "symptom.png"


def complaint(symptom: Symptom) -> tuple[str, Cell]:
    """Its Markdown, and the cell's attachments."""
    if symptom.error:
        quoted = "\n".join(f">     {line}" for line in symptom.error.split("\n"))
        return f"A colleague writes:\n\n> This ran last week. Now it stops with:\n>\n{quoted}", {}
    verb = "end at" if len(symptom.before) > 1 else "be"
    change = f"used to {verb} {_end(symptom.before)}, and now it is {_end(symptom.now)}"
    text = (
        "A colleague writes:\n\n> No error, and the same seed and settings as last week. "
        f"But the **{symptom.figure}** {change}."
    )
    if len(symptom.before) == 1:
        return text, {}
    image = f"![Two curves of the {symptom.figure}: last week's and today's](attachment:{_PICTURE})"
    return f"{text}\n\n{image}", {"attachments": {_PICTURE: {"image/png": _curves(symptom)}}}


def _end(texts: list[str]) -> str:
    """The mean of the last sixth, as `drill.compare` shows it."""
    values = list(map(float, texts[len(texts) * 5 // 6 :]))
    return f"{sum(values) / len(values):.3g}"


def _curves(symptom: Symptom) -> str:
    """A PNG, since a notebook shows no attached SVG."""
    from matplotlib.figure import Figure

    figure = Figure((5.6, 2.3), dpi=100, layout="constrained")
    axes = figure.add_subplot(xlabel="progress of the run (%)", xlim=(-2, 102))
    axes.set_title(symptom.figure, loc="left", fontsize=11, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    for label, texts, style in (
        ("last week", symptom.before, "C7--"),
        ("now", symptom.now, "C0.-"),
    ):
        values = list(map(float, texts))
        places = [100 * at / max(len(values) - 1, 1) for at in range(len(values))]
        if bad := [text for text in texts if not math.isfinite(float(text))]:
            label += f" ({bad[0]} where it is missing)"
        axes.plot(places, values, style, label=label)
    axes.legend(frameon=False)
    figure.savefig(image := io.BytesIO(), format="png", metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()
