"""Lead a leak back through the trace, to the lines that set it up."""

from dataclasses import dataclass

from tdtutor.trace.arguments import Opaque
from tdtutor.trace.elements.events import Kind
from tdtutor.trace.elements.follower import Leak
from tdtutor.trace.elements.labels import mixes_rows
from tdtutor.trace.elements.roles import Role
from tdtutor.trace.graph import UNSEEN, CallSite, TensorNode

Roles = dict[TensorNode, Role]

_MOVES = Role.REORDERS | Role.SELECTS | Role.REGROUPS | Role.SCRAMBLES
_WITHIN_ROWS = (Kind.PADDING, Kind.PADDED_ROW, Kind.FUTURE, Kind.TARGET)
_PAIRINGS = (Kind.PAIRED, Kind.MISPLACED, Kind.MISGROUPED)
_MOST_IN_TRAIL = 3


@dataclass(frozen=True)
class Path:
    """`mover` is the earlier move that put the pieces out of place, if one did."""

    meeting: TensorNode
    origin: TensorNode
    mover: TensorNode | None
    trail: tuple[TensorNode | CallSite, ...]


def path_of(leak: Leak, roles: Roles) -> Path | None:
    event = leak.event
    if event.node is None:
        return None
    meeting = event.node
    start = event.pool.node if event.pool and event.pool.node else meeting
    earlier = _before_birth(leak, roles)
    before = [
        node
        for node, _ in start.ancestors()
        if node is start or (_is_traced(node, roles) and node not in earlier)
    ]
    moves = _moves(start, before, roles)
    is_about_rows = event.kind is Kind.MISPLACED or (
        event.kind not in _WITHIN_ROWS and bool(mixes_rows(leak.example))
    )
    mover = _mover(leak, moves, before, roles, is_about_rows)
    origin = mover or start
    masks = _masks(leak, before, roles)
    if is_about_rows:
        likely: list[TensorNode | CallSite] = [*moves[:2], *_lines_before(before, 1), *moves[2:]]
    else:
        likely = [*masks[:1], *_lines_before(before, 1), *masks[1:], *moves[:1]]
    if meeting.layer and event.kind in (Kind.ALONG, Kind.ALL_PAIRS, Kind.FUTURE):
        likely.insert(0, meeting.layer.site)  # where its `batch_first` or `padding` was chosen
    if event.kind is Kind.PAIRED and not is_about_rows:
        # A helper's caller chose the done flag, and picking a key leaves no node.
        likely += [site for site in meeting.callers[:1] if site not in leak.batch.sites]
    lines: dict[tuple[str, int], TensorNode | CallSite] = {}
    for each in (origin, meeting, start, *likely, *before):
        lines.setdefault((each if isinstance(each, CallSite) else each.site).place, each)
    trail = [
        each
        for place, each in lines.items()
        if place not in (origin.site.place, meeting.site.place)
    ]
    return Path(meeting, origin, mover, tuple(trail[:_MOST_IN_TRAIL]))


def _mover(
    leak: Leak, moves: list[TensorNode], before: list[TensorNode], roles: Roles, is_about_rows: bool
) -> TensorNode | None:
    def first(role: Role, among: list[TensorNode]) -> TensorNode | None:
        return next((node for node in among if roles.get(node, Role(0)) & role), None)

    event = leak.event
    if event.kind is Kind.PADDED_ROW:
        return first(Role.PICKS_PADDING, before)
    if not is_about_rows:
        return first(Role.SCRAMBLES, moves) if event.kind is Kind.FUTURE else None
    is_paired = event.kind in _PAIRINGS or event.operation.endswith("_cell")
    if is_paired or (event.pool and event.pool.kind is Kind.PART):
        found = first(Role.SCRAMBLES, moves) or first(Role.REORDERS, moves)
        return found or first(Role.SELECTS, moves) or first(Role.REGROUPS, moves)
    return first(Role.SCRAMBLES, moves)


def _moves(meeting: TensorNode, before: list[TensorNode], roles: Roles) -> list[TensorNode]:
    """Nearest first, without those that both operands went through, as a minibatch's index."""
    moves = [node for node in before if roles.get(node, Role(0)) & _MOVES]
    sides = [{node for node, _ in parent.ancestors()} for parent in meeting.parents]
    sides = [side for side in sides if any(roles.get(node) for node in side)]
    if len(sides) < 2:
        return moves

    def signature(node: TensorNode) -> object:
        if node.name not in ("__getitem__", "index_select"):
            return node.site, node.name
        is_array = any(isinstance(each, Opaque) for each in node.args)
        return node.parents[1:] or (node.shape[:1] if is_array else node.site)

    each = [{signature(node) for node in moves if node in side} for side in sides]
    shared = set.intersection(*each)
    return [node for node in moves if signature(node) not in shared] or moves


def _masks(leak: Leak, before: list[TensorNode], roles: Roles) -> list[TensorNode]:
    """The lines that made or applied a mask on the leak's way: first those nearest the meeting."""
    earlier = set(before)
    after = [node for node, _ in leak.end.ancestors() if node not in earlier] if leak.end else []
    applied = [node for node in reversed(after) if Role.MASKS in roles.get(node, Role(0))]
    found = []
    # Scores meet first and are masked afterwards, so the mask that failed comes later.
    for node in applied[:1] if leak.event.kind is Kind.ALL_PAIRS else ():
        found += [each for each, _ in node.ancestors() if each is node or _is_mask(each, roles)][:8]
    found += [
        node for node in before if _is_mask(node, roles) or Role.MASKS in roles.get(node, Role(0))
    ]
    meeting = leak.event.node.site.place
    return list(
        {n.site.place: n for n in found if n.site.place != meeting and n.name != UNSEEN}.values()
    )


def _before_birth(leak: Leak, roles: Roles) -> set[TensorNode]:
    """How a batch was made, before it had pieces, cannot have mixed them."""
    born = leak.batch.born
    return {node for each in born for node, _ in each.ancestors() if not roles.get(node)} - born


def _is_traced(node: TensorNode, roles: Roles) -> bool:
    """Data, a mask or an index. The weights' own past says nothing about the pieces."""
    return node.name != UNSEEN and (bool(roles.get(node)) or not node.dtype.startswith("float"))


def _is_mask(node: TensorNode, roles: Roles) -> bool:
    return Role.FLAGS in roles.get(node, Role(0))


def _lines_before(before: list[TensorNode], count: int) -> list[TensorNode]:
    return [node for node in before if node.site.place != before[0].site.place][:count]
