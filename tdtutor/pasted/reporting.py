"""Explanations as text for a terminal."""

import textwrap

from tdtutor.pasted.explaining import Explanation

_WIDTH = 96
_LIVE = (
    "For a diagnosis from the live data, run the code with `tdtutor run SCRIPT`, or put "
    "`%load_ext tdtutor` in the notebook."
)


def report(explanations: list[Explanation]) -> str:
    if not explanations:
        nothing = "No match: this is not a message that tdtutor knows. Check that the paste "
        return _wrap(f"{nothing}includes the error's last line. {_LIVE}")
    label = "This is a match on text, so treat it as a lead."
    return "\n\n".join([*map(_block, explanations), _wrap(f"{label} {_LIVE}")])


def _block(found: Explanation) -> str:
    # What the text shows is left unwrapped, so that it can be searched for and copied.
    lines = [f"{'Matched' if found.is_quoted else 'Part of a message such as'}: {found.message}"]
    lines += [f"  {label}: {value}" for label, value in found.facts]
    lines += ["", _wrap(f"What it means: {found.means}", "  ")]
    lines.append("Possible causes:" if len(found.causes) > 1 else "Usual cause:")
    is_untaught = all(cause.is_untaught for cause in found.causes)
    for cause in found.causes:
        lead = "Likeliest here: " * (cause.is_likely and len(found.causes) > 1)
        lines.append(_wrap(f"  - {lead}{cause.text}", "    "))
        is_singled_out = cause.is_likely or len(found.causes) == 1
        label = "Likely lesson" if is_singled_out else "Lesson that may fit"
        lines += [f'    {label}: {name} ("{link.title}")' for name, link in cause.lessons.items()]
        if cause.is_untaught and not is_untaught:
            lines.append("    No lesson covers this cause.")
    lines.append(_wrap(f"What to check: {found.check}", "  "))
    return "\n".join(lines + ["No lesson covers this message."] * is_untaught)


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)
