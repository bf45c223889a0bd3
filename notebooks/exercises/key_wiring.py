import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn

from tdtutor.checking import WrongAnswer, case, hints, same

HINTS = [
    "Take the first module. Is the key that it reads in the batch? How many tensors does its "
    "network return?",
    'A nested key is a tuple, inside the list: `in_keys=[("route", "stops")]`.',
    '`route_net` needs two out keys, and the summary is the second: `["_", "summary"]`.',
]

HINTS_FOR_VALUES = [
    "Every key is found, so see what each one holds when `head` reads it.",
    "`in_keys` are passed by position, and `head` takes the route's summary first. The summary "
    "and the embedding each need a key of their own.",
]

HINTS_FOR_OVERWRITING = [
    "Which of your out keys is already in the batch?",
    'Write under a new name, such as `"embedding"`, and have `head` read that.',
]

DEBRIEF = (
    "The nested key and the missing out key raised. The other two did not: swapped `in_keys` of "
    'one width run without complaint, and overwriting `"courier"` gives the right prediction '
    "once, and a wrong one when the same batch is used again."
)


def wire(route_net, courier_net, head):
    return TensorDictSequential(
        TensorDictModule(route_net, in_keys=[("route", "stops")], out_keys=["_", "summary"]),
        TensorDictModule(courier_net, in_keys=["courier"], out_keys=["embedding"]),
        TensorDictModule(head, in_keys=["summary", "embedding"], out_keys=["prediction"]),
    )


SOLUTION = wire


class RouteNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(2, width)

    def forward(self, stops):
        features = self.layer(stops).tanh()
        return features, features.mean(dim=1)


class Head(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(2 * width, 1)

    def forward(self, summary, embedding):
        return self.layer(torch.cat([summary, embedding], dim=-1))


def check(answer):
    for rows, stops, width in [(2, 3, 4), (3, 3, 3), (1, 5, 2)]:
        nets = {
            "route_net": RouteNet(width),
            "courier_net": nn.Linear(width, width),
            "head": Head(width),
        }
        route_net, courier_net, head = nets.values()
        entries = {
            ("route", "stops"): torch.randn(rows, stops, 2),
            "courier": torch.randn(rows, width),
            "minutes": 30 * torch.rand(rows, 1),
        }
        wanted = head(route_net(entries["route", "stops"])[1], courier_net(entries["courier"]))
        with case(f"rows = {rows}, stops = {stops}, width = {width}"):
            result = answer(*nets.values())(TensorDict(entries, batch_size=[rows]).clone())
            with hints('The last module should have `out_keys=["prediction"]`.'):
                if "prediction" not in result:
                    raise WrongAnswer('Nothing wrote the key `"prediction"`.')
            with hints(*HINTS_FOR_VALUES):
                same(result["prediction"], wanted, "prediction")
            with hints(*HINTS_FOR_OVERWRITING):
                for key, value in entries.items():
                    if key not in result.keys(True) or not torch.equal(result[key], value):
                        raise WrongAnswer(f"The prediction is right, but `{key!r}` was replaced.")
            with hints("Pass each network's output on as it is, with no `detach` or `no_grad`."):
                if result["prediction"].requires_grad:
                    result["prediction"].sum().backward()
                for name, net in nets.items():
                    if any(weight.grad is None for weight in net.parameters()):
                        raise WrongAnswer(f"No gradient reaches `{name}`.")


def wiring(route=("_", "summary"), courier="embedding", reads=None, writes="prediction"):
    def wire(route_net, courier_net, head):
        return TensorDictSequential(
            TensorDictModule(route_net, [("route", "stops")], list(route)),
            TensorDictModule(courier_net, ["courier"], [courier]),
            TensorDictModule(head, reads or ["summary", courier], [writes]),
        )

    return wire


def detach_the_embedding(route_net, courier_net, head):
    return wire(route_net, lambda courier: courier_net(courier).detach(), head)


WRONG = [
    wiring(route=("summary", "_")),
    wiring(route=(("route", "stops"), "summary")),
    wiring(courier="courier"),
    wiring(courier="summary"),
    wiring(reads=["embedding", "summary"]),
    wiring(reads=["summary", "courier"]),
    wiring(writes="minutes"),
    detach_the_embedding,
]
