import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer

from tdtutor.checking import case, same, unchanged

HINTS = [
    "The starter lets each report choose its row's shapes, dtypes and keys. "
    "None of the three should depend on the report.",
    "Start from `torch.zeros(4)`, and copy the distances into its first places. A real distance "
    "can be 0, so make `seen` from the count: `torch.arange(4) < count`.",
    'Give the reward `dtype=torch.float32`, and always write `report.get("crashed", False)`.',
]

DEBRIEF = (
    "Every row now has one layout, so it no longer matters which report comes first, or what a "
    "row held before. And this padding is safe, since the mask `seen` says which numbers are real."
)


def remember(buffer, report):
    count = len(report["distances"])
    distances = torch.zeros(4)
    distances[:count] = torch.tensor(report["distances"], dtype=torch.float32)
    row = TensorDict(
        distances=distances,
        seen=torch.arange(4) < count,
        reward=torch.tensor(report["reward"], dtype=torch.float32),
        crashed=torch.tensor(report.get("crashed", False)),
    )
    buffer.add(row)


SOLUTION = remember


def report_of(distances=(1.5, 2.5, 3.5, 4.5), reward=0.5, crashed=False):
    report = {"distances": list(distances), "reward": reward}
    return report if crashed is None else report | {"crashed": crashed}


def check(answer):
    usual, crash, quiet = report_of(), report_of(crashed=True), report_of(crashed=None)
    for label, rows, reports in [
        ("two full reports", 5, [usual, crash]),
        ("a full report, then one with a single distance", 5, [usual, report_of([7.5])]),
        ("reports of 2, 0 and 4 distances", 5, [report_of([6.5, 0.5]), report_of([]), usual]),
        ("a real distance of 0", 5, [report_of([2.5, 0.0, 1.5]), report_of([0.0])]),
        ("a first reward that is an int", 5, [report_of(reward=0), report_of(reward=-0.75)]),
        ("a large reward", 5, [usual, report_of(reward=-123.456)]),
        ("first distances that are ints", 5, [report_of([1, 2, 3, 4]), usual]),
        ('a report with no "crashed" overwrites a crash', 2, [crash, usual, quiet]),
        ('a single report, with no "crashed"', 1, [quiet]),
    ]:
        kept = list({index % rows: report for index, report in enumerate(reports)}.values())
        lists = [report["distances"] for report in kept]
        expected = {
            "distances": torch.tensor([(found + [0] * 4)[:4] for found in lists]).float(),
            "seen": torch.tensor([[at < len(found) for at in range(4)] for found in lists]),
            "reward": torch.tensor([float(report["reward"]) for report in kept]),
            "crashed": torch.tensor([report.get("crashed", False) for report in kept]),
        }
        buffer = ReplayBuffer(storage=LazyTensorStorage(rows))
        with case(label, reports=reports), unchanged(reports=reports):
            for report in reports:
                answer(buffer, report)
            assert len(buffer) == len(kept), f"`len(buffer)` is {len(buffer)}, not {len(kept)}."
            held = buffer[:]
            if isinstance(held, dict):  # a storage takes plain dicts too
                held = TensorDict(held, batch_size=[len(kept)])
            same(held, TensorDict(expected, batch_size=[len(kept)]), "buffer[:]")


def right_row(report):
    buffer = ReplayBuffer(storage=LazyTensorStorage(1))
    remember(buffer, report)
    return buffer[0]


def let_the_reward_pick_its_dtype(buffer, report):
    buffer.add(right_row(report).set("reward", torch.tensor(report["reward"])))


def let_the_distances_pick_their_dtype(buffer, report):
    padded = (report["distances"] + [0] * 4)[:4]
    buffer.add(right_row(report).set("distances", torch.tensor(padded)))


def take_zero_for_padding(buffer, report):
    row = right_row(report)
    buffer.add(row.set("seen", row["distances"] != 0))


def leave_out_the_missing_key(buffer, report):
    row = right_row(report)
    buffer.add(row if "crashed" in report else row.exclude("crashed"))


def take_the_key_for_a_crash(buffer, report):
    buffer.add(right_row(report).set("crashed", torch.tensor("crashed" in report)))


def add_a_batch_of_one(buffer, report):
    buffer.add(right_row(report).unsqueeze(0))


def pad_the_report_itself(buffer, report):
    remember(buffer, report)
    report["distances"] += [0.0] * (4 - len(report["distances"]))


def clip_the_reward(buffer, report):
    row = right_row(report)
    buffer.add(row.set("reward", row["reward"].clamp(-1, 1)))


def cast_through_halves(buffer, report):
    buffer.add(right_row(report).set("reward", torch.tensor(report["reward"]).half().float()))


WRONG = [
    let_the_reward_pick_its_dtype,
    let_the_distances_pick_their_dtype,
    take_zero_for_padding,
    leave_out_the_missing_key,
    take_the_key_for_a_crash,
    add_a_batch_of_one,
    pad_the_report_itself,
    clip_the_reward,
    cast_through_halves,
]
