"""Read shapes, entries, keys and keywords out of the text."""

import re
from itertools import islice

_LONGEST_MESSAGE = 400
_LONGEST_CALL = 2000
_MOST_CALLS = 100
_HEADER = re.compile(r"\b[A-Z]\w{0,30}(?:Error|Exception|Warning):")
_ERROR_LINE = re.compile(r"^[ \t]{0,12}[\w.]{0,80}(?:Error|Exception):", re.MULTILINE)
# Where a message ends: at a blank line, a fence, or the start of something else.
_END = re.compile(
    r"\n[ \t]{0,20}\n|```|Traceback \(|\bFile \"|During handling of|The above exception"
    r"|\b[A-Z]\w{0,30}(?:Error|Exception|Warning):"
)
_ASSERTION = re.compile(r"Assertion\s(?:(?!Assertion\s).){1,200}?\sfailed\.?", re.DOTALL)
# Lists that are no shapes: printed values, a range of dims, a split's sizes or a GPU thread.
_NO_SHAPE = re.compile(
    r"\b(?:tensor|array)\(\[.*|(?:range of|split_sizes=|block:|thread:) ?\[[^\]]{0,200}\]"
)
_SHAPE = re.compile(r"(?<!\w)\[(?:-?\d{1,12}(?:, ?-?\d{1,12}){0,12})?\]")
_ZERO_SIZE = re.compile(
    r"[(\[](?:-?\d{1,12}(?:, ?|x)){0,12}(?<!\w\[)0(?:(?:, ?|x)-?\d{1,12}){0,12},?[)\]]"
    r"|(?:\bsize:?|\blength|\(got) 0(?![\w.])|\b0 elements|\(0x\d{1,12} and|\dx0 and"
)
_SIZE = re.compile(r"(?:(?<!error )\(|\bsize:? )(\d{1,12})\b(?!,)")
_ENTRY = re.compile(r"(?:at entry|tensor number) ?(\d{1,12})")
_KEY = re.compile(
    r"(?:(?:for|under the) key |KeyError: '?(?:The key |key )?)\\?"
    r"(\([^()]{1,120}\)|['\"][^'\"]{1,80}['\"]|\w{1,80})"
)
_NAME = re.compile(
    r"(?:keyword argument|import name|no attribute|module named|Setting) ['\"]?([\w.]{1,80})"
    r"|'(\w{1,80})' has been removed"
)
_DTYPE = re.compile(r"\b(?:b?float\d\d|u?int\d{1,2}|Double|B?Float(?:16)?|Long|Half|Int)\b")
_CALL = re.compile(r"TensorDict\(")
_CALL_PART = re.compile(r"[(\[{]|[)\]}]|(?<![\w.])([A-Za-z_]\w{0,60})\*{0,2} ?=(?!=)")
# The last two appear where a TensorDict is printed.
_PARAMETERS = ("source", "batch_size", "device", "names", "non_blocking", "lock")
_PRINTED = ("fields", "is_shared")


def message_at(text: str, position: int) -> str:
    """The message around a position, on one line."""
    nearby = _ASSERTION.finditer(text, max(0, position - 200), position + _LONGEST_MESSAGE)
    for assertion in nearby:
        if assertion.start() <= position < assertion.end():
            return " ".join(assertion[0].split())
    line_start = max(text.rfind("\n", 0, position) + 1, position - _LONGEST_MESSAGE // 2)
    headers = list(_HEADER.finditer(text, line_start, position + 20))
    start = headers[-1].start() if headers else line_start
    body = max(position, headers[-1].end()) if headers else position
    ending = _END.search(text, body, start + _LONGEST_MESSAGE)
    first, *rest = text[start : ending.start() if ending else start + _LONGEST_MESSAGE].split("\n")
    lines = [first]
    for line in rest:
        if not _continues(lines, line):
            break
        lines.append(line)
    return " ".join(" ".join(lines).split())


def last_error(text: str) -> str:
    """The message that ends a traceback, if it has one."""
    errors = list(_ERROR_LINE.finditer(text))
    return message_at(text, errors[-1].end() - 1) if errors else ""


def _continues(lines: list[str], line: str) -> bool:
    """True if the message was wrapped: the line before is unfinished, or this one starts small."""
    return not lines[-1].rstrip().endswith(".") and (
        not re.match(r"\s{0,20}(?:[A-Z#<]|[-=]{3}|$)", line) or lines[-1].rstrip()[-1:].isalpha()
    )


def has_empty_size(message: str) -> bool:
    return bool(_ZERO_SIZE.search(_NO_SHAPE.sub("", message)))


def facts_in(message: str) -> list[tuple[str, str]]:
    shapes = _SHAPE.findall(_NO_SHAPE.sub("", message))
    entries = _ENTRY.findall(message)
    facts = {
        "Key": [key.strip("'\"\\") for key in _KEY.findall(message)][:1],
        "Name": ["".join(groups) for groups in _NAME.findall(message)][:1],
        "Shapes": shapes,
        "Sizes": [] if shapes else _SIZE.findall(message),
        "Dtypes": _DTYPE.findall(message),
        "Entry": [f"{entries[-1]} (compared with entry 0)"] if entries else [],
    }
    return [
        (label, " and ".join(islice(dict.fromkeys(values), 4)))
        for label, values in facts.items()
        if values
    ]


def stray_keywords(text: str) -> list[str]:
    """Keywords that a quoted `TensorDict(data, ...)` passes and TensorDict does not declare."""
    known = {*_PARAMETERS, *_PRINTED}
    if "_" not in text:
        known |= {name.replace("_", "") for name in known}
    found: list[str] = []
    for call in islice(_CALL.finditer(text), _MOST_CALLS):
        arguments = text[call.end() : call.end() + _LONGEST_CALL]
        keywords = _keywords_of(arguments)
        # With keywords alone, each one is an entry, which is allowed.
        if "source" in keywords or not re.match(r"\s{0,80}\w{1,60} ?=", arguments):
            found += [keyword for keyword in keywords if keyword not in known]
    return list(dict.fromkeys(found))[:3]


def _keywords_of(arguments: str) -> list[str]:
    """The keywords of a call, from the text after its bracket."""
    depth, keywords = 0, []
    for part in _CALL_PART.finditer(re.split(r'File "|\w{0,30}Error:', arguments, maxsplit=1)[0]):
        if part[1]:
            keywords += [part[1]] * (depth == 0)
        else:
            depth += 1 if part[0] in "([{" else -1
        if depth < 0:
            return keywords
    # The quote was cut short, so what follows may be other code. A private name still stands out.
    return [keyword for keyword in keywords if keyword.startswith("_")]
