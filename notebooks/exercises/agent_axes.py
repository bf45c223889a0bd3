import itertools

import torch

from tdtutor.checking import case, same, unchanged

HINTS = [
    "Write the names of the dims beside each tensor. Which dim does `.sum(1)` remove? "
    "Which dim of `ratio` does `advantage` line up with?",
    "A junction's action is all of its lights, and the lights are the last dim of both "
    "`log_prob` and `entropy`. Broadcasting puts `advantage` under the junctions.",
    "`Independent(Categorical(logits=logits), 1)` sums both over the lights. "
    "Then multiply the ratio by `advantage.unsqueeze(-1)`.",
]

DEBRIEF = (
    "With two of everything the starter ran, and each of its three mistakes kept the shape. "
    "`unsqueeze` is right for the advantage because the junctions really do share it. It would be "
    "wrong as a way to keep the lights apart, since they are parts of one action."
)


def junction_terms(logits, action, old_log_prob, advantage):
    lights = torch.distributions.Categorical(logits=logits)
    policy = torch.distributions.Independent(lights, 1)
    ratio = (policy.log_prob(action) - old_log_prob).exp()
    return ratio * advantage.unsqueeze(-1), policy.entropy()


SOLUTION = junction_terms

# The batch, then the numbers of junctions, lights and phases.
SIZES = [
    ([3], 3, 3, 3),
    ([4], 2, 3, 5),
    ([3, 3], 3, 3, 3),
    ([2, 5], 3, 4, 6),
    ([1], 3, 2, 4),
    ([3], 1, 2, 4),
    ([2, 1], 3, 1, 4),
    ([1, 1], 1, 1, 1),
]


def _junction_by_junction(logits, action, old_log_prob, advantage):
    gain, entropy = torch.zeros_like(old_log_prob), torch.zeros_like(old_log_prob)
    for junction in itertools.product(*map(range, old_log_prob.shape)):
        probs = logits[junction].softmax(-1)
        chosen = probs[torch.arange(len(probs)), action[junction]]
        gain[junction] = chosen.prod() / old_log_prob[junction].exp() * advantage[junction[:-1]]
        entropy[junction] = -(probs * probs.log()).sum()
    return gain, entropy


def _cases():
    by_hand = {
        "logits": torch.zeros(2, 2, 2, 2, requires_grad=True),
        "action": torch.zeros(2, 2, 2, dtype=torch.int64),
        "old_log_prob": torch.full((2, 2), 1 / 8).log(),
        "advantage": torch.tensor([1.0, 10.0]),
    }
    yield "two of everything, a uniform policy, and an old probability of 1/8 per action", by_hand
    for batch, junctions, lights, phases in SIZES:
        logits = torch.randn(*batch, junctions, lights, phases, requires_grad=True)
        old = torch.distributions.Categorical(logits=logits.detach() + torch.rand(logits.shape))
        action = old.sample()
        inputs = {
            "logits": logits,
            "action": action,
            "old_log_prob": old.log_prob(action).sum(-1),
            "advantage": torch.randn(batch),
        }
        yield f"logits of shape {list(logits.shape)}", inputs


def check(answer):
    for label, inputs in _cases():
        logits = inputs["logits"]
        expected = _junction_by_junction(**inputs)
        with case(label, **inputs):
            with unchanged(**inputs):
                result = answer(*inputs.values())
            is_pair = isinstance(result, tuple | list) and len(result) == 2
            assert is_pair, "Return two tensors: `gain, entropy`."
            for name, yours, right in zip(["gain", "entropy"], result, expected, strict=True):
                same(yours, right, name, tolerance=1e-4)
                assert yours.requires_grad, f"`{name}` passes no gradient back to `logits`."
                same(_gradient(yours, logits), _gradient(right, logits), f"{name}'s gradient", 1e-4)


def _gradient(result, logits):
    return torch.autograd.grad(result.sum(), logits, retain_graph=True, materialize_grads=True)[0]


def _by_light(logits, action):
    policy = torch.distributions.Categorical(logits=logits)
    return policy.log_prob(action), policy.entropy()


def leave_the_advantage_flat(logits, action, old_log_prob, advantage):
    log_prob, entropy = _by_light(logits, action)
    return (log_prob.sum(-1) - old_log_prob).exp() * advantage, entropy.sum(-1)


def count_axes_from_the_front(logits, action, old_log_prob, advantage):
    log_prob, entropy = _by_light(logits, action)
    return (log_prob.sum(2) - old_log_prob).exp() * advantage[:, None], entropy.sum(2)


def average_the_entropy(logits, action, old_log_prob, advantage):
    gain, entropy = junction_terms(logits, action, old_log_prob, advantage)
    return gain, entropy / action.shape[-1]


def average_the_log_probs(logits, action, old_log_prob, advantage):
    log_prob, entropy = _by_light(logits, action)
    return (log_prob.mean(-1) - old_log_prob).exp() * advantage[..., None], entropy.sum(-1)


def take_a_ratio_for_each_light(logits, action, old_log_prob, advantage):
    log_prob, entropy = _by_light(logits, action)
    ratio = (log_prob - old_log_prob[..., None] / action.shape[-1]).exp().mean(-1)
    return ratio * advantage[..., None], entropy.sum(-1)


def take_one_ratio_for_the_town(logits, action, old_log_prob, advantage):
    log_prob, entropy = _by_light(logits, action)
    ratio = (log_prob.sum((-2, -1)) - old_log_prob.sum(-1)).exp()
    return (ratio * advantage)[..., None].expand_as(old_log_prob), entropy.sum(-1)


def squeeze_the_results(logits, action, old_log_prob, advantage):
    gain, entropy = junction_terms(logits, action, old_log_prob, advantage)
    return gain.squeeze(), entropy.squeeze()


def unsqueeze_in_place(logits, action, old_log_prob, advantage):
    return leave_the_advantage_flat(logits, action, old_log_prob, advantage.unsqueeze_(-1))


def detach_the_entropy(logits, action, old_log_prob, advantage):
    gain, entropy = junction_terms(logits, action, old_log_prob, advantage)
    return gain, entropy.detach()


def clip_the_ratio(logits, action, old_log_prob, advantage):
    log_prob, entropy = _by_light(logits, action)
    ratio = (log_prob.sum(-1) - old_log_prob).exp().clamp(0.8, 1.2)
    return ratio * advantage[..., None], entropy.sum(-1)


WRONG = [
    leave_the_advantage_flat,
    count_axes_from_the_front,
    average_the_entropy,
    average_the_log_probs,
    take_a_ratio_for_each_light,
    take_one_ratio_for_the_town,
    squeeze_the_results,
    unsqueeze_in_place,
    detach_the_entropy,
    clip_the_ratio,
]
