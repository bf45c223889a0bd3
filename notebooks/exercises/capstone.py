import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torchrl.modules import IndependentNormal, ProbabilisticActor, ValueOperator

from tdtutor.checking import WrongAnswer, case, same, unchanged

# A diagnosis under the check would name the line to fix, and finding it is the task.
DIAGNOSE = False

HINTS = [
    "It is right for one row and wrong for several. What can go wrong between rows, and still "
    "end in a single number?",
    "Print the shape of every variable in the function, or call it inside `with watch():`.",
    "`ratio` is [rows] and `advantage` is [rows, 1], so their product is [rows, rows]. "
    "Give both the same shape before you multiply.",
]

DEBRIEF = (
    "Every action was credited with every row's advantage, and those average to about zero. This "
    "was lesson 7's bug. TorchRL's own `ClipPPOLoss` lines these two shapes up for you, which is a "
    "good reason to prefer it to a loss written by hand."
)


def ppo_loss(minibatch, actor, critic):
    log_prob = actor.get_dist(minibatch).log_prob(minibatch["action"])
    ratio = (log_prob - minibatch["action_log_prob"]).exp()
    advantage = minibatch["advantage"].squeeze(-1)
    surrogate = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    error = critic(minibatch)["state_value"] - minibatch["value_target"]
    return error.square().mean() - surrogate.mean()


SOLUTION = ppo_loss


def networks():
    layers = torch.nn.Sequential(torch.nn.Linear(2, 4), NormalParamExtractor())
    actor = ProbabilisticActor(
        TensorDictModule(layers, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=IndependentNormal,
        return_log_prob=True,
    )
    return actor, ValueOperator(torch.nn.Linear(2, 1))


@torch.no_grad()
def example(rows, actor, critic):
    """Ratios below, within and above the clip, each with both signs of advantage."""
    row = torch.arange(rows)
    observation = torch.linspace(-1, 1, 2 * rows).reshape(rows, 2)
    minibatch = critic(actor(TensorDict({"observation": observation}, [rows])))
    minibatch["action"] = minibatch["loc"] + minibatch["scale"] * (0.75 - observation)
    minibatch["action_log_prob"] = actor.get_dist(minibatch).log_prob(minibatch["action"])
    minibatch["action_log_prob"] -= torch.tensor([1.1, 0.5, 2.0])[row % 3].log()
    minibatch["advantage"] = ((1 + row) * (-1.0) ** row).unsqueeze(-1)
    minibatch["value_target"] = minibatch["state_value"] + 0.5 * (1 + row).unsqueeze(-1)
    return minibatch


def by_hand(minibatch, actor, critic):
    losses = []
    for row in minibatch.clone().unbind(0):
        ratio = (actor.get_dist(row).log_prob(row["action"]) - row["action_log_prob"]).exp()
        advantage, target = row["advantage"].item(), row["value_target"].item()
        surrogate = min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        losses.append((critic(row)["state_value"][0] - target) ** 2 - surrogate)
    return sum(losses) / len(losses)


def check(answer):
    for rows in (1, 2, 3, 7):
        actor, critic = networks()
        minibatch = example(rows, actor, critic)
        wanted = by_hand(minibatch, actor, critic)
        ratio, advantage, value, target = terms(minibatch.clone(), actor, critic)
        label = f"a minibatch of {rows} row{'s' * (rows > 1)}, which works out to these terms"
        with case(label, ratio=ratio, advantage=advantage, error=value - target):
            with unchanged(**minibatch.select("action_log_prob", "advantage", "value_target")):
                loss = answer(minibatch, actor, critic)
            same(loss, wanted, "loss", tolerance=1e-4)
            if not loss.requires_grad:
                raise WrongAnswer("`loss` carries no gradient, so nothing can learn from it.")
            for name, network in {"actor": actor, "critic": critic}.items():
                got, right = gradient(loss, network), gradient(wanted, network)
                same(got, right, f"gradient of the {name}", tolerance=1e-4)


def gradient(loss, network):
    weights = list(network.parameters())
    parts = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def terms(minibatch, actor, critic):
    log_prob = actor.get_dist(minibatch).log_prob(minibatch["action"])
    ratio = (log_prob - minibatch["action_log_prob"]).exp()
    value = critic(minibatch)["state_value"]
    return ratio, minibatch["advantage"], value, minibatch["value_target"]


def total(ratio, advantage, value, target):
    surrogate = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    return (value - target).square().mean() - surrogate.mean()


def squeeze_the_value_instead(*arguments):
    ratio, advantage, value, target = terms(*arguments)
    return total(ratio, advantage, value.squeeze(-1), target)


def squeeze_all_that_is_stored(*arguments):
    ratio, advantage, value, target = terms(*arguments)
    return total(ratio, advantage.squeeze(-1), value, target.squeeze(-1))


def change_both_sides(*arguments):
    ratio, advantage, value, target = terms(*arguments)
    return total(ratio.unsqueeze(-1), advantage.squeeze(-1), value, target)


def leave_out_the_clip(*arguments):
    ratio, advantage, value, target = terms(*arguments)
    return (value - target).square().mean() - (ratio * advantage.squeeze(-1)).mean()


def use_the_stored_value(minibatch, actor, critic):
    stored = minibatch["state_value"]
    ratio, advantage, _, target = terms(minibatch, actor, critic)
    return total(ratio, advantage.squeeze(-1), stored, target)


def score_a_new_action(minibatch, actor, critic):
    ratio = (actor(minibatch.clone())["action_log_prob"] - minibatch["action_log_prob"]).exp()
    _, advantage, value, target = terms(minibatch, actor, critic)
    return total(ratio, advantage.squeeze(-1), value, target)


def squeeze_in_place(*arguments):
    ratio, advantage, value, target = terms(*arguments)
    return total(ratio, advantage.squeeze_(-1), value, target)


WRONG = [
    squeeze_the_value_instead,
    squeeze_all_that_is_stored,
    change_both_sides,
    leave_out_the_clip,
    use_the_stored_value,
    score_a_new_action,
    squeeze_in_place,
]
