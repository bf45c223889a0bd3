"""The kinds of evidence against a line, strongest first. Their order is the whole ranking."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum

from tdtutor.records import Finding, SourceLine
from tdtutor.trace.graph import TensorNode

_LONGEST_TRAIL = 4


class Evidence(Enum):
    OBSERVED = "The rule saw this line do it, as with the write that autograd trips on."
    OUTER_BROADCAST = "It broadcast [N, 1] against [N], and the failing dim comes from the result."
    SQUEEZED_BATCH = "Its bare `squeeze()` removed a first dim of size 1."
    FIXED_SIZE = "It was given the size of a full batch, and this batch is shorter."
    DIM_REMOVED = "It reduced or indexed one dim, and another would have left the expected size."
    OTHER_DIM_FITS = "It concatenates or splits along one dim, and another would have fitted."
    DIM_MOVED = "It set the order of the dims, and another order would have fitted."
    FITTED_BEFORE = "Its input had the expected size or number of dims, and it changed that."
    VARIED = "At other times, the same call gave what was expected."
    KEY_REMOVED = "It removes or renames the missing key."
    KEY_MISNAMED = "It writes a key much like the missing one."
    KEY_WRITER = "It builds the module that could have written the missing key."
    KEY_READER = "It asks for the missing key, or builds the module that does."
    DTYPE_SET = "The refused dtype starts there."
    NDIM_CHANGED = "It added the dim that is too many, or removed the one that is missing."
    LAYER_SIZE = "It builds the layer that refused its input, and that layer has never worked."
    ALLOCATED_ORDER = "It allocates the tensor, which would fit with its sizes in another order."
    NEW_CALLER = "It calls a function that has worked for other callers, and fails for this one."
    CALL_ARGUMENTS = "It is the failing call, and spells out the size, dim or index at issue."
    COMPUTED = "It computed the size, the `batch_size` or the values at issue."
    CREATED = "It allocates the tensor, builds its layer, returns the data or declares its spec."
    MAJORITY = "It made the operand that agrees with the rest, and so is less likely wrong."
    FAILING_LINE = "It raised the error."
    CARRIED = "The value, or a number that went into it, passed through there."


@dataclass(frozen=True, slots=True)
class Cause:
    """The rule id and the advice for evidence that tells more than the error's own rule can."""

    rule: str
    fix: str


_CHECK_DIM = "Check which dim that call is meant to work on, given the shape that it received."
CAUSES = {
    Evidence.OUTER_BROADCAST: Cause(
        "broadcast/column-against-flat",
        "Give both the same shape there. Reshaping later would only hide it.",
    ),
    Evidence.SQUEEZED_BATCH: Cause(
        "broadcast/squeezed-batch",
        "Name the dim to remove there, as in `squeeze(-1)`, so that the batch dim stays.",
    ),
    Evidence.FIXED_SIZE: Cause(
        "last-batch/fixed-size", "Take that size from the batch at hand, and not from a constant."
    ),
    Evidence.DIM_REMOVED: Cause("axis/removed", _CHECK_DIM),
    Evidence.OTHER_DIM_FITS: Cause("axis/other-axis-fits", _CHECK_DIM),
    Evidence.DIM_MOVED: Cause(
        "axis/moved", "Check the order of the dims there against what the failing call expects."
    ),
    Evidence.KEY_REMOVED: Cause("key/missing", "Keep the key there, or read it before that line."),
}
_RANK = {kind: at for at, kind in enumerate(Evidence)}


@dataclass(frozen=True, slots=True)
class Suspect:
    """A line, and the evidence against it. `fact` says only what was seen there."""

    line: SourceLine
    evidence: Evidence
    fact: str = ""
    is_installed: bool = False  # in a package that `include` named

    @property
    def sentence(self) -> str:
        return f"{where(self.line).capitalize()}: {self.fact}."

    def at_most(self, evidence: Evidence) -> "Suspect":
        return replace(self, evidence=max(self.evidence, evidence, key=_RANK.__getitem__))


def is_stronger(one: Evidence, other: Evidence) -> bool:
    return _RANK[one] < _RANK[other]


def where(line: SourceLine) -> str:
    return f"line {line.number}"


def line_of_node(node: TensorNode) -> SourceLine:
    """A library's inner shapes are not what the user's line made, so they get no note."""
    return node.site.line("" if node.library and not node.called_by_user else node.layout)


def ranked(suspects: Iterable[Suspect]) -> list[Suspect]:
    """Each line once, by its strongest evidence. Ties keep their order: nearest to the error."""

    def rank(suspect: Suspect) -> tuple[bool, bool, int]:
        is_faint = not is_stronger(suspect.evidence, Evidence.FAILING_LINE)
        return is_faint, suspect.is_installed, _RANK[suspect.evidence]

    best: dict[tuple[str, int, str], Suspect] = {}
    for suspect in sorted(suspects, key=rank):
        best.setdefault((suspect.line.file, suspect.line.number, suspect.line.text), suspect)
    return list(best.values())


def with_lines(finding: Finding, lines: Iterable[SourceLine]) -> Finding:
    """The finding with its origin and trail, from lines that are in order."""
    best = [each.line for each in ranked(Suspect(line, Evidence.OBSERVED) for line in lines)]
    return (
        replace(finding, origin=best[0], trail=tuple(best[1:][:_LONGEST_TRAIL]))
        if best
        else finding
    )
