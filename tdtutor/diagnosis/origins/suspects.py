"""From a node of the trace to the user's lines that answer for it."""

from collections.abc import Iterator

from tdtutor.adapters.tensordict import declared_keys
from tdtutor.diagnosis.origins import python_values
from tdtutor.diagnosis.origins.evidence import Evidence, Suspect, line_of_node, ranked
from tdtutor.diagnosis.scene import Scene
from tdtutor.diagnosis.wording import keys_code
from tdtutor.trace.frames import is_user_code
from tdtutor.trace.graph import UNSEEN, BuiltModule, CallSite, TensorNode
from tdtutor.trace.operations import CONVERSIONS, JOINS

_NEAREST_CARRIERS = 40


def is_users(node: TensorNode) -> bool:
    """Whether the user chose this call: on their own line, or as a layer of their network."""
    if node.called_by_user:
        return True
    return not node.layer.has_keys if node.layer else not node.library and node.name != UNSEEN


def suspect(node: TensorNode, evidence: Evidence, fact: str = "") -> Suspect:
    """The line that makes the call or, if a layer makes it, the line that built the layer."""
    if node.layer and not node.called_by_user:
        return Suspect(node.layer.site.line(node.layout * is_users(node)), evidence, fact)
    return Suspect(line_of_node(node), evidence, fact, not is_user_code(node.site.filename))


def action_of(node: TensorNode, with_dtype: bool = False) -> str:
    """What a call did, as in "`sum` turned [4, 3] into [4]"."""
    actor = {"__getitem__": "indexing", "Parameter": "a parameter"}.get(node.name, f"`{node.name}`")
    if node.layer and not node.called_by_user:
        actor = f"the `{node.layer.name}` built here"
    elif node.library and not node.called_by_user:
        actor = f"`{node.library}`"
    if not (node.called_by_user or node.library or node.layer) and node.name == "empty":
        return f"a layer is built with weights of shape {list(node.shape)}"
    data = [each for each in node.parents if not each.is_parameter]
    shown = [each.layout if with_dtype else list(each.shape) for each in (*data[:1], node)]
    if not data or node.name in JOINS | {"pad_sequence"}:
        return f"{actor} made {shown[-1]}"
    return f"{actor} turned {shown[0]} into {shown[1]}"


def creators(scene: Scene, node: TensorNode, evidence: Evidence) -> Iterator[Suspect]:
    """For a tensor with no torch call behind it: where its data or its sizes come from."""
    if node.data_source:
        yield from python_values.returns(node.data_source, evidence)
        if node.library != "torch.utils.data":
            yield from python_values.declarations(scene, "observation", Evidence.CREATED)
    elif node.name == UNSEEN:
        yield from _nearest_input(node.site)
    elif is_users(node) or (node.layer and node.layer.has_keys):
        yield suspect(node, evidence, action_of(node))
        is_converted = node.name in CONVERSIONS and node.called_by_user
        site = node.layer.site if node.layer else node.site
        yield from (
            _nearest_input(site)
            if is_converted
            else python_values.inputs_of(site, Evidence.CARRIED)
        )


def _nearest_input(site: CallSite) -> Iterator[Suspect]:
    """Of the lines behind data that came from outside torch, only the first counts as its maker."""
    for at, found in enumerate(ranked(python_values.inputs_of(site, Evidence.CREATED))):
        yield found.at_most(Evidence.CARRIED) if at else found


def key_writers(node: TensorNode, evidence: Evidence) -> Iterator[Suspect]:
    """The lines that built the modules which wrote this tensor, or what it was made from."""
    writers = (each.key_writer for each, _ in node.ancestors() if each.key_writer)
    for writer in list({id(each.site): each for each in writers}.values())[:2]:
        yield writer_suspect(writer, evidence)


def writer_suspect(writer: BuiltModule, evidence: Evidence) -> Suspect:
    keys = declared_keys(writer.module(), "out_keys")
    fact = f"the `{writer.name}` built here writes {keys_code(keys, 4)}" if keys else ""
    return Suspect(writer.site.line(), evidence, fact)


def carriers(node: TensorNode) -> Iterator[Suspect]:
    """The user's nearest calls behind a tensor. A call that is missing would stand at one."""
    own = (each for each, _ in node.ancestors() if each.name != UNSEEN and not each.is_parameter)
    for _, each in zip(range(_NEAREST_CARRIERS), own, strict=False):
        yield Suspect(
            line_of_node(each), Evidence.CARRIED, "", not is_user_code(each.site.filename)
        )
