"""The torch functions that `watch` looks at, and how to read a call to one."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

Args = tuple[Any, ...]
Kwargs = dict[str, Any] | None
Check = Callable[[Args, Kwargs, Any], None]

SUBTRACTIONS = "sub subtract rsub __sub__ __rsub__"
PRODUCTS = "mul multiply __mul__ __rmul__"
POWERS = "pow __pow__"
EQUALITIES = "eq __eq__"
OTHER_BROADCASTING = """
    add div divide true_divide floor_divide remainder fmod float_power atan2 arctan2 hypot
    copysign xlogy logaddexp logaddexp2 heaviside lerp addcmul addcdiv
    maximum minimum fmax fmin max min clamp clip clamp_min clamp_max where masked_fill
    ne lt le gt ge not_equal less less_equal greater greater_equal isclose
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
    __add__ __radd__ __div__ __rdiv__ __truediv__ __rtruediv__ __floordiv__ __rfloordiv__
    __mod__ __rmod__ __rpow__ __ne__ __lt__ __le__ __gt__ __ge__
    __and__ __rand__ __or__ __ror__ __xor__ __rxor__
"""
# These broadcast their operands and give back something of another shape.
LOSSES = """
    mse_loss l1_loss smooth_l1_loss huber_loss poisson_nll_loss gaussian_nll_loss kl_div
    hinge_embedding_loss soft_margin_loss multilabel_soft_margin_loss dist allclose
"""
CASTS = "float double half bfloat16 long int bool to type type_as cpu cuda clone detach contiguous"
NEGATIONS = "neg negative __neg__"
OTHER_ELEMENTWISE = """
    exp log log1p expm1 sqrt rsqrt reciprocal sin cos tanh sigmoid relu softplus sign floor ceil
    round logical_not bitwise_not __invert__
"""


def functions(*groups: str) -> Iterator[object]:
    """Every spelling of the named operations: function, method and functional."""
    for name in " ".join(groups).split():
        for home in (torch, torch.Tensor, torch.nn.functional):
            found = getattr(home, name, None)
            if callable(found):
                yield found


def tensors_in(args: Args, kwargs: Kwargs) -> list[torch.Tensor]:
    values = (*args, *kwargs.values()) if kwargs else args
    return [value for value in values if isinstance(value, torch.Tensor)]
