"""Choose the kind of search that an error calls for, and put its result into the findings."""

import ast
import re
from dataclasses import replace

from tdtutor.diagnosis.origins import keys, nans
from tdtutor.diagnosis.origins.autograd import autograd_finding
from tdtutor.diagnosis.origins.clashes import Side, sides_of
from tdtutor.diagnosis.origins.crash import Crash
from tdtutor.diagnosis.origins.layouts import Weigher
from tdtutor.diagnosis.origins.leads import (
    LIKELY,
    POSSIBLE,
    PROVEN,
    Lead,
    along,
    fed_by,
    lead_at,
    ranked,
    rival_of,
    supplier_leads,
    where,
)
from tdtutor.diagnosis.origins.signs import exported_leads, value_leads
from tdtutor.diagnosis.suspects import Suspects
from tdtutor.records import Finding
from tdtutor.trace.data_sources import data_source_in
from tdtutor.trace.graph import DataSource, Graph
from tdtutor.trace.source import variables_in

_CHECK = (
    "Check which of these lines gives something other than you meant, and change that one. "
    "Reshaping at the failing line may only hide the cause."
)
_ABOUT_DATA = (
    r"input array|dtype|shape|\bsize\b|broadcast|'(list|tuple|dict|numpy.ndarray)' object|be tensor"
)
_OUT_OF_DOMAIN = r"to satisfy the constraint|to be within the support"
_NO_TENSOR = r"\b(list|tuple|dict|str)\b"
_ABOUT_KEY = r"not found|NoneType|^\w+$"
# These errors are about how the failing line itself is written.
_AT_THE_LINE = (
    "api/missing",
    "api/retired",
    "api/stray",
    "version/",
    "lock/",
    "vector-info/read",
    "vector-info/autoreset",
)
_NUMPY = r"for axis \d|could not be broadcast|could not broadcast|reshape array|input array"
_CAST = "Give it the right dtype where it starts, and not at the failing line."
# A rule of one of these families knows more about the fix than a tensor's history does.
_SPECIFIC = ("spec", "sample", "rollout", "ragged", "storage", "vector-info", "key", "api", "lock")


def traced(
    error: BaseException, graph: Graph, findings: list[Finding], suspects: Suspects
) -> list[Finding]:
    crash = Crash(error, graph, suspects, next(iter(findings), None))
    if not crash.stack:
        return findings
    line = crash.site.line() if crash.user_steps else None
    if found := autograd_finding(crash) or nans.crash_finding(crash):
        return [replace(found, line=line)]
    key = keys.key_of(crash, findings)
    sides: list[Side] = []
    if crash.rule.startswith(_AT_THE_LINE):
        return [replace(each, origin=line) for each in findings]
    is_about_key = crash.says(_ABOUT_KEY) and not crash.is_collating  # A None there is a value.
    if key and (suspects.aspect == "presence" or is_about_key):
        leads = [*keys.missing_key_leads(crash, key), Lead(crash.site.line(), POSSIBLE * 0.8)]
    elif crash.rule == "api/reset-pair" or (suspects.aspect == "batch_size" and not suspects.sizes):
        leads = _container_leads(crash)
    elif crash.says(_OUT_OF_DOMAIN) and not findings:
        leads = list(value_leads(crash))
    else:
        sides = sides_of(crash, is_known=bool(suspects.values))
        leads = list(Weigher(crash, sides).leads()) if sides else []
        if sides or findings or crash.says(_ABOUT_DATA):
            leads += exported_leads(crash.exported) if crash.exported and not sides else ()
            leads += _framework_leads(crash, key, is_last_resort=not sides)
    if not leads:
        return findings
    best = ranked(leads)
    first = findings[0] if findings else _symptom(crash, sides, best)
    if first is None:
        return findings
    first = replace(_explained(first, best, not findings), line=line)
    return [along(first, best), *findings[1:]]


def _container_leads(crash: Crash) -> list[Lead]:
    """A TensorDict's batch size and a tuple are made by no torch call, so the source must tell."""
    leads = [Lead(crash.site.line(), LIKELY * (1.1 if crash.family == "storage" else 0.8))]
    if crash.expression:
        makers = r"\.reset\(" if crash.family == "api" else r"TensorDict\(|batch_size"
        for lead in fed_by(crash.expression, crash.site.filename, LIKELY, depth=5):
            is_maker = re.search(makers, lead.line.text)
            leads.append(
                replace(lead, weight=LIKELY * 0.9 + lead.weight / 10)
                if is_maker
                else lead.scaled(0.5)
            )
    if crash.rule == "batch-size/env":
        leads += _framework_leads(crash, (), is_last_resort=True)
    leaves = crash.operands[:3]
    return leads + [lead_at(step, POSSIBLE * 1.2) for step in leaves if step.library]


def _framework_leads(crash: Crash, key: tuple[str, ...], is_last_resort: bool) -> list[Lead]:
    """The user's env, dataset or collator, when the error is raised after it has returned."""
    leads = list(keys.writer_leads(crash, key)) if crash.library else []
    if data_source := data_source_in(crash.library, crash.graph.is_users):
        field = key[-1] if key else data_source.field
        field = int(field) if isinstance(field, str) and field.isdecimal() else field
        weight = LIKELY if is_last_resort else POSSIBLE * 0.9
        leads += supplier_leads(DataSource(data_source.methods, field), weight)
    if data_source or crash.says("spec|space"):
        leads += keys.declaration_leads(crash, LIKELY * 0.85 if is_last_resort else POSSIBLE)
    if is_last_resort:
        for step in crash.operands[:8] if crash.says(_NO_TENSOR) else ():
            births = (each.data_source for each, _ in step.ancestors() if each.data_source)
            for data_source in [*births][:1] if step.library else ():
                leads += supplier_leads(data_source, LIKELY, step.layout)
        if crash.user_steps:
            leads += _source_leads(crash, key)
    return leads


def _source_leads(crash: Crash, key: tuple[str, ...]) -> list[Lead]:
    """Where no tensor is involved, the lines that can have made what the failing line read."""
    # A line that a library fails under has mostly just handed its arguments over.
    leads = [Lead(crash.site.line(), POSSIBLE * (1 if crash.is_direct else 0.8))]
    node = crash.expression
    if node is None:
        return leads
    named = [each for each in variables_in(node) if (ast.unparse(each),) == key]
    if crash.says("out of (bounds|range)"):
        named = [each.slice for each in ast.walk(node) if isinstance(each, ast.Subscript)]
    for part, weight in [(node, POSSIBLE), *((each, POSSIBLE * 1.25) for each in named[:1])]:
        leads += fed_by(part, crash.site.filename, weight)
    return leads


def _symptom(crash: Crash, sides: list[Side], best: list[Lead]) -> Finding | None:
    """What failed, for an error that no rule explains."""
    if not any(lead.fact for lead in best[:3]) and not crash.says(_NUMPY):
        return None
    if not sides:
        said = crash.message.partition("\n")[0][:200].rstrip(".: ")
        fix = "Check what these lines give against what the failing call expects."
        return Finding(f'The error is "{said}".', fix, rule="operand/origin")
    is_dtype = sides[0].aspect == "dtype"
    steps = crash.operands[:3] if crash.call else [side.step for side in sides[:2]]
    given = dict.fromkeys(step.layout if is_dtype else str(list(step.shape)) for step in steps)
    name = crash.call.name if crash.call else ""
    name = {"__getitem__": "Indexing", "__setitem__": "The assignment", "": "The failing line"}.get(
        name, f"`{name}`"
    )
    cause = f"{name} failed on {' and '.join(given)}."
    return Finding(cause, _CAST if is_dtype else _CHECK, rule="operand/origin")


def _explained(finding: Finding, best: list[Lead], is_ours: bool) -> Finding:
    """The finding, with what was seen at the likeliest line, and at a second that may be it."""
    top, rival = best[0], rival_of(best)
    facts = [lead.sentence for lead in best[: 2 if rival else 1] if lead.fact]
    if not facts and is_ours:
        facts = [lead.sentence for lead in best[1:3] if lead.fact]
    # A rule's own words stand, where the record adds nothing to the line that it names.
    is_complete = finding.rule.startswith(("api/", "key/module-signature"))
    if rival and not is_complete and (facts or is_ours or top.line != finding.line):
        places = f"{where(top.line)} or {where(rival.line)}"
        facts.append(f"The run does not single out one line: look at {places}.")
    finding = replace(finding, cause=" ".join([finding.cause, *facts]))
    is_specific = finding.rule.partition("/")[0] in _SPECIFIC and top.weight < PROVEN
    if top.advice and not rival and not is_specific:
        return replace(finding, fix=top.advice, rule=top.rule or finding.rule)
    return finding
