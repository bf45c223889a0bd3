"""Torch's functions by name, and the groups that the recorder and its readers tell apart."""

from dataclasses import dataclass
from functools import lru_cache


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARITHMETIC = names("add sub mul div floor_divide remainder pow")
COMPARISONS = names("eq ne lt le gt ge")
BROADCASTING = (
    ARITHMETIC
    | COMPARISONS
    | names("""
    fmod float_power atan2 arctan2 hypot copysign xlogy logaddexp logaddexp2 heaviside lerp addcmul
    addcdiv maximum minimum fmax fmin max min clamp clamp_min clamp_max where masked_fill isclose
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor and or xor
    """)
)
# These broadcast their operands and give back something of another shape.
LOSSES = names("""
    mse_loss l1_loss smooth_l1_loss huber_loss poisson_nll_loss gaussian_nll_loss kl_div
    hinge_embedding_loss soft_margin_loss multilabel_soft_margin_loss dist allclose
""")
CASTS = names("float double half bfloat16 long int short byte char bool to type type_as")
COPIES = names("cpu cuda clone detach data contiguous pin_memory __deepcopy__")
CONVERSIONS = names("from_numpy as_tensor asarray tensor new_tensor")
UNINITIALISED = names("empty empty_like empty_strided new_empty resize set")
FACTORIES = (UNINITIALISED - names("resize set")) | names("""
    zeros ones full rand randn randint randperm arange linspace logspace eye zeros_like ones_like
    full_like rand_like randn_like randint_like new_zeros new_ones new_full
""")
REDUCTIONS = names("""
    sum mean amax amin max min argmax argmin std var norm linalg_norm linalg_vector_norm logsumexp
    prod any all median nansum nanmean count_nonzero
""")
# These use a tensor's values, and make no tensor.
READS = names("backward item tolist numpy __array__ __float__ __int__ __format__ __repr__")
JOINS = names("stack cat vstack hstack")
REORDERINGS = names("transpose permute t T mT movedim swapaxes swapdims")
RESHAPES = names("view reshape flatten unflatten view_as reshape_as ravel")
SPLITS = names("split chunk tensor_split")
REPEATS = names("expand expand_as broadcast_to repeat tile repeat_interleave")
SELECTIONS = names("__getitem__ select narrow split chunk unbind index_select gather masked_select")
# These move values about, and cannot make a NaN.
MOVES = (
    COPIES
    | JOINS
    | REORDERINGS
    | RESHAPES
    | REPEATS
    | SELECTIONS
    | names("squeeze unsqueeze broadcast_tensors requires_grad share_memory copy __setitem__")
)

_OPERATORS = names("add sub mul truediv div floordiv mod pow matmul and or xor")
_UNARY = names("eq ne lt le gt ge neg abs invert")
_SYNONYMS = {
    **dict.fromkeys(("truediv", "divide", "true_divide"), "div"),
    **dict.fromkeys(("concat", "concatenate"), "cat"),
    **dict.fromkeys(("subtract", "rsub"), "sub"),
    **{"multiply": "mul", "floordiv": "floor_divide", "mod": "remainder", "clip": "clamp"},
    **{"negative": "neg", "absolute": "abs", "not_equal": "ne", "less": "lt", "greater": "gt"},
    **{"less_equal": "le", "greater_equal": "ge"},
}
# These give no tensor, or one that no call of the user's has made.
_QUERIES = names("""
    shape size dim ndim dtype device numel __len__ requires_grad grad grad_fn is_leaf layout item
    is_sparse is_cuda is_meta is_nested is_floating_point is_complex is_contiguous stride _base
    _set_grad_enabled __hash__ __bool__ __int__ __float__ __index__ __format__ __repr__ names
""")


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    name: str  # without the underscore of an in-place form
    is_in_place: bool = False
    is_query: bool = False


def op_of(function: object) -> Op:
    name = str(getattr(function, "__name__", ""))
    if name in ("__get__", "__set__"):
        attribute = getattr(getattr(function, "__self__", None), "__name__", "")
        if name == "__set__":
            return _op("set_" if attribute == "data" else "shape")
        name = attribute
    return _op(name.removeprefix("_foreach_"))


@lru_cache(maxsize=4096)
def _op(spelling: str) -> Op:
    name, is_in_place = spelling, spelling == "__setitem__"
    if spelling.startswith("__"):
        bare = spelling.strip("_")
        if bare in _OPERATORS | _UNARY:
            name = bare
        elif bare[:1] in "ri" and bare[1:] in _OPERATORS:
            name, is_in_place = bare[1:], bare[0] == "i"
    elif spelling.endswith("_"):
        name, is_in_place = spelling[:-1], True
    return Op(_SYNONYMS.get(name, name), is_in_place, spelling in _QUERIES)
