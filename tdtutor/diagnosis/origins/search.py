"""Gather the evidence that each conflict calls for, and put the likeliest lines in the finding."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from math import prod

from tdtutor.adapters.frames import Frame
from tdtutor.adapters.objects import is_a
from tdtutor.adapters.syntax import enclosing
from tdtutor.adapters.tensordict import as_path
from tdtutor.adapters.torch import module_members
from tdtutor.diagnosis import conflicts as kinds
from tdtutor.diagnosis.conflicts import Conflict, NumelConflict, ShapeConflict
from tdtutor.diagnosis.explanations import Explanation
from tdtutor.diagnosis.origins import python_values
from tdtutor.diagnosis.origins.evidence import CAUSES, Evidence, Suspect, ranked, where, with_lines
from tdtutor.diagnosis.origins.keys import key_suspects
from tdtutor.diagnosis.origins.shapes import shape_suspects
from tdtutor.diagnosis.origins.short_batches import fixed_size_suspects
from tdtutor.diagnosis.origins.sides import Side, misplaced_dims
from tdtutor.diagnosis.origins.suspects import carriers, creators, key_writers
from tdtutor.diagnosis.origins.values import dtype_suspects, value_suspects
from tdtutor.diagnosis.scene import Scene
from tdtutor.layout.values import dtype_of
from tdtutor.records import Finding, SourceLine
from tdtutor.trace.data_sources import data_source_in
from tdtutor.trace.frames import source_line
from tdtutor.trace.graph import DataSource, TensorNode
from tdtutor.trace.source import assignments_behind, function_of, measures_a_tensor, variables_in

_LISTED = 4  # The failing line is always among so many.


def with_origin(finding: Finding, scene: Scene, explanation: Explanation) -> Finding:
    if explanation.lines:
        return with_lines(finding, explanation.lines)
    key = (None, *as_path(explanation.key))[-1]
    # With no conflict, the error is about how the failing line itself is written.
    best = ranked(_suspects(scene, explanation.conflicts, key))
    if not best:
        return finding
    # Of lines that merely made something, two are enough before the failing one and its inputs.
    spare = [each for each in best if each.evidence is Evidence.CREATED][2:]
    lines = [each.line for each in best if each not in spare] + [each.line for each in spare]
    if scene.user and not any(_is_same(line, scene.line) for line in lines[:_LISTED]):
        lines.insert(_LISTED - 1, scene.line)
    return with_lines(_explained(finding, best), lines)


def _is_same(one: SourceLine, other: SourceLine) -> bool:
    return replace(one, note="") == replace(other, note="")


def _explained(finding: Finding, best: list[Suspect]) -> Finding:
    """The finding, with what was seen at the likeliest line, and at a second that ties with it."""
    top = best[0]
    rival = next((each for each in best[1:2] if each.evidence is top.evidence), None)
    facts = [each.sentence for each in (top, rival) if each and each.fact]
    if facts and rival:
        places = f"{where(top.line)} or {where(rival.line)}"
        facts.append(f"The run does not single out one line: look at {places}.")
    finding = replace(finding, cause="\n".join([finding.cause, *facts]))
    cause = None if rival else CAUSES.get(top.evidence)
    if cause is None or (cause.rule.startswith("key/") and cause.rule != finding.rule):
        return finding
    return replace(finding, rule=cause.rule, fix=cause.fix)


def _suspects(scene: Scene, conflicts: Sequence[Conflict], key: str | None) -> Iterator[Suspect]:
    """The order of what is yielded breaks ties, so the rule's first conflict comes first."""
    traced = [(each, node) for each in conflicts if (node := scene.node_of(each.operand))]
    sides = [side for each, node in traced if (side := _side(each, node))]
    yield from fixed_size_suspects(scene, sides)
    yield from _refusing_layer(scene, sides, conflicts)
    yield from shape_suspects(scene, sides)
    for conflict in conflicts:
        cap = Evidence.MAJORITY if conflict.is_odd is False else Evidence.OBSERVED
        yield from (each.at_most(cap) for each in _of_conflict(scene, conflict, key))
    if scene.user:
        yield from _failing_call(scene, conflicts, sides)
    for _, node in traced:
        yield from key_writers(node, Evidence.CARRIED)
    for _, node in traced:
        yield from carriers(node)
    if scene.user and conflicts:
        yield from _running_modules(scene)
        yield from python_values.fed_by(
            scene.user.node, scene.user.code.co_filename, Evidence.CARRIED
        )
        yield from (Suspect(source_line(e.entry), Evidence.CARRIED) for e in _callers(scene)[:2])


def _side(conflict: Conflict, node: TensorNode) -> Side | None:
    if isinstance(conflict, NumelConflict):
        # Any one dim may be off by the factor that the whole is off by.
        total, wanted = prod(node.shape), prod(conflict.target)
        ratios = (divmod(size * wanted, total or 1) for size in node.shape)
        sizes = {
            dim: size if size > 0 and not rest else None for dim, (size, rest) in enumerate(ratios)
        }
        return Side(ShapeConflict(conflict.operand, node.shape), node, sizes)
    if not isinstance(conflict, ShapeConflict) or conflict.actual != node.shape:
        return None
    dims = range(len(node.shape))
    unknown = dims if conflict.at_issue is None else [dims[conflict.at_issue]]
    return Side(conflict, node, {**conflict.dims} or dict.fromkeys(unknown))


def _of_conflict(scene: Scene, conflict: Conflict, key: str | None) -> Iterator[Suspect]:
    node = scene.node_of(conflict.operand)
    match conflict:
        case kinds.CallConflict():
            pass
        case kinds.KeyConflict():
            yield from key_suspects(scene, conflict)
        case kinds.SpecConflict(attribute=attribute):
            group = attribute.removeprefix("full_").rpartition("_")[0] or "observation"
            yield from python_values.declarations(scene, group, Evidence.CREATED)
        case kinds.BatchSizeConflict():
            yield from _batch_size(scene, conflict)
        case kinds.DtypeConflict() if node:
            yield from dtype_suspects(scene, node)
        case kinds.ValueConflict() if node:
            yield from value_suspects(scene, conflict, node)
        case kinds.TypeConflict() if node:
            root = [each for each, _ in node.ancestors()][-1]
            yield from creators(scene, root, Evidence.CREATED)
        case _ if node is None:
            yield from _untraced(scene, conflict, key)


def _data_source(scene: Scene, key: str | None) -> DataSource | None:
    """The user's env or dataset, if the library failed on what that has just returned."""
    frames = [frame.entry.tb_frame for frame in reversed(scene.library)]
    source = data_source_in(frames, scene.graph.is_users) if scene.graph else None
    field = int(key) if key and key.isdecimal() else key
    return source and source._replace(field=source.field if field is None else field)


def _untraced(scene: Scene, conflict: Conflict, key: str | None) -> Iterator[Suspect]:
    """For an array, a list or a number."""
    if source := _data_source(scene, key):
        if isinstance(conflict, kinds.DtypeConflict):
            for filename, _, value in python_values.returned_values(source):
                yield from python_values.with_dtype(value, filename, dtype_of(conflict.operand))
        yield from python_values.returns(source, Evidence.CREATED)
    if scene.user is None:
        return
    syntax, filename = conflict.syntax or scene.user.node, scene.user.code.co_filename
    for node in scene.nodes_in(conflict.operand)[:1]:  # a list that a loader made, for one
        births = (each.data_source for each, _ in node.ancestors() if each.data_source)
        for birth in [*births][:1] if node.library else ():
            yield from python_values.returns(birth, Evidence.CREATED)
    if isinstance(conflict, kinds.DtypeConflict):
        yield from python_values.with_dtype(syntax, filename, dtype_of(conflict.operand))
    # Of several assignments, one in a function that is still running has run last.
    running = {frame.name for frame in scene.user_frames}
    is_given = conflict.syntax is not None or not scene.library
    behind = python_values.fed_by(
        syntax, filename, Evidence.CREATED if is_given else Evidence.CARRIED
    )
    yield from sorted(behind, key=lambda each: (each.line.function or "<module>") not in running)


def _batch_size(scene: Scene, conflict: Conflict) -> Iterator[Suspect]:
    """No torch call makes a TensorDict, so the source must tell where it was built."""
    for code in dict.fromkeys(e.site.code for e in scene.nodes_in(conflict.operand) if e.is_direct):
        # It was most likely built in the function that made its tensors.
        statements = [
            each for each in ast.walk(function_of(code) or ast.Pass()) if isinstance(each, ast.stmt)
        ]
        yield from python_values.batch_size_setters(statements, code.co_filename)
    places: list[tuple[str, ast.AST | None]] = []
    if source := _data_source(scene, None):
        places += [(file, value) for file, _, value in python_values.returned_values(source)]
    if scene.user:
        places.append((scene.user.code.co_filename, conflict.syntax or scene.user.node))
    for filename, value in places:
        own = (
            [enclosing(value, ast.stmt)]
            if value is not None and enclosing(value, ast.Return)
            else []
        )
        behind = [each.statement for each in assignments_behind(value, filename, 5)]
        yield from python_values.batch_size_setters([*filter(None, own), *behind], filename)
    for node in scene.nodes_in(conflict.operand)[:3]:
        yield from carriers(node)


def _refusing_layer(
    scene: Scene, sides: list[Side], conflicts: Sequence[Conflict]
) -> Iterator[Suspect]:
    """The layer whose own size is one side of the conflict."""
    if scene.graph is None or not sides or sides[0].is_about_ndim:
        return
    for frame in reversed(scene.library):
        built = scene.graph.built(frame.owner)
        if built and any(is_a(each, "Parameter") for each in module_members(frame.owner).values()):
            is_new = not any(node.layer is built for node in scene.graph.nodes.values())
            fact = f"the `{built.name}` is built here"
            is_misplaced = any(misplaced_dims(side.conflict) for side in sides)
            # A size that was read off a tensor may have been read off the wrong dim.
            is_sized = is_new and (not is_misplaced or measures_a_tensor(built.site))
            is_sized &= isinstance(conflicts[0], ShapeConflict)
            if is_misplaced and is_a(frame.owner, "RNNBase", "MultiheadAttention"):
                is_sized = vars(frame.owner).get("batch_first") is False
                fact += " without `batch_first`" * is_sized
            evidence = Evidence.LAYER_SIZE if is_sized else Evidence.CREATED
            yield Suspect(built.site.line(), evidence, fact)
            yield from python_values.inputs_of(built.site, Evidence.CARRIED)
            return


def _running_modules(scene: Scene) -> Iterator[Suspect]:
    for frame in reversed(scene.library):
        if (
            scene.graph
            and (built := scene.graph.built(frame.owner))
            and not is_a(frame.owner, "EnvBase")
        ):
            yield Suspect(
                built.site.line(), Evidence.CREATED, f"the `{built.name}` that failed is built here"
            )
            return


def _failing_call(
    scene: Scene, conflicts: Sequence[Conflict], sides: list[Side]
) -> Iterator[Suspect]:
    is_spelled = any(isinstance(each, kinds.CallConflict) for each in conflicts)
    for side in sides:
        # With no size wrong, this line may lack an `unsqueeze` or a `transpose`.
        is_loose = side.is_about_ndim and side.conflict.alignment == "broadcast"
        is_loose |= bool(misplaced_dims(side.conflict))
        is_spelled |= is_loose and not scene.is_in_framework and side.conflict.is_odd is None
    for conflict in conflicts:
        if isinstance(conflict, kinds.CallConflict) and conflict.other_dim is not None:
            yield Suspect(
                scene.line,
                Evidence.OTHER_DIM_FITS,
                f"along dim {conflict.other_dim} the call would fit",
            )
    yield from _new_caller(scene)
    evidence = Evidence.CALL_ARGUMENTS if is_spelled else Evidence.FAILING_LINE
    yield Suspect(scene.line, evidence)
    included = [
        f for f in scene.library if scene.graph and scene.graph.is_users(f.code.co_filename)
    ]
    yield from (
        Suspect(source_line(frame.entry), evidence, is_installed=True) for frame in included[-1:]
    )


def _callers(scene: Scene) -> list[Frame]:
    """The user's frames above the failing one, as far as the top of their script."""
    pairs = takewhile(lambda pair: pair[0].name != "<module>", pairwise(scene.user_frames))
    return [caller for _, caller in pairs]


def _new_caller(scene: Scene) -> Iterator[Suspect]:
    """A function that works for other callers is more likely given something wrong by this one."""
    for caller in _callers(scene)[:1]:
        assert scene.user is not None
        place = caller.code.co_filename, caller.entry.tb_lineno
        places = {site.place for node in scene.successes for site in node.callers[:1]}
        read = {
            each.id
            for each in variables_in(scene.user.node or ast.Pass())
            if isinstance(each, ast.Name)
        }
        between = scene.frames[scene.frames.index(caller) + 1 : scene.frames.index(scene.user)]
        if any(frame.package != "torch" for frame in between):
            return  # A framework made the call, and chose what to pass.
        if places - {place} and (place not in places or read <= scene.user.arguments.keys()):
            fact = (
                f"`{scene.user.name}` fails when called from here, and has worked for other callers"
            )
            yield Suspect(source_line(caller.entry), Evidence.NEW_CALLER, fact)
