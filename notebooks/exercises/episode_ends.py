import itertools

import torch

from tdtutor.checking import case, same, unchanged

HINTS = [
    "Each step has two questions. Is there a next step in this episode and this batch? "
    "And if not, should it bootstrap from the next value?",
    "`one_step` should drop the next value only where `terminated` is true. It is the whole "
    "target wherever the episode ends, for either reason. And `roll` brings the first step "
    "round to follow the last.",
    "Start from a copy of `one_step`. For all steps but the last, "
    "`reward[:-1] + discount * one_step[1:]` is the two-step target: "
    "take it with `torch.where`, where the step is neither terminated nor truncated.",
]

DEBRIEF = (
    "The starter had the two flags in each other's places, and `roll` joined the end of the batch "
    "to its start. `check_batch` would have shown both leaks. Only arithmetic shows the missing "
    "bootstrap at a time limit. Every n-step return, and GAE, needs the same two flags."
)


def two_step_targets(reward, next_value, terminated, truncated, discount):
    one_step = reward + discount * next_value * ~terminated
    two_step = reward[:-1] + discount * one_step[1:]
    done = terminated | truncated
    targets = one_step.clone()
    targets[:-1] = torch.where(done[:-1], one_step[:-1], two_step)
    return targets


SOLUTION = two_step_targets

# One text for each room, with a letter for each step: terminated, cut by the limit, or both.
CASES = {
    "no episode ends": ["..."],
    "step 1 is truncated": [".c.."],
    "step 1 is terminated": [".t.."],
    "step 1 is both terminated and truncated": [".b.."],
    "three rooms that end at different steps": ["c..", ".t.", "..c"],
    "a single step": [".", "t", "c", "b"],
    "every order of ends": ["".join(ends) for ends in itertools.product(".tcb", repeat=3)],
    "a longer batch": ["..c...t..", "t....c..b"],
}


def _target(ends, reward, next_value, t, discount):
    last = t + 1 if ends[t] == "." and t + 1 < len(ends) else t
    target = 0.0 if ends[last] in "tb" else next_value[last]
    for step in range(last, t - 1, -1):
        target = reward[step] + discount * target
    return target


def check(answer):
    for number, (label, rooms) in enumerate(CASES.items()):
        steps = range(len(rooms[0]))
        # Round numbers first, so that a failing case can be worked out by hand.
        discount = 0.5 if number < 5 else 0.9
        reward = 1.0 + torch.arange(len(steps) * len(rooms)).reshape(len(steps), -1)
        next_value = 20 * reward
        if number >= 5:
            reward, next_value = torch.randn(2, *reward.shape)
        inputs = {
            "reward": reward,
            "next_value": next_value,
            "terminated": torch.tensor([[ends[t] in "tb" for ends in rooms] for t in steps]),
            "truncated": torch.tensor([[ends[t] in "cb" for ends in rooms] for t in steps]),
        }
        columns = list(zip(rooms, reward.T.tolist(), next_value.T.tolist(), strict=True))
        expected = torch.tensor([[_target(*room, t, discount) for room in columns] for t in steps])
        with case(f"{label}, discount = {discount}", **inputs), unchanged(**inputs):
            same(answer(*inputs.values(), discount), expected, "targets")


def take_every_end_for_termination(reward, next_value, terminated, truncated, discount):
    return two_step_targets(reward, next_value, terminated | truncated, truncated, discount)


def take_every_end_for_truncation(reward, next_value, terminated, truncated, discount):
    never = torch.zeros_like(terminated)
    return two_step_targets(reward, next_value, never, terminated | truncated, discount)


def ignore_the_time_limit(reward, next_value, terminated, truncated, discount):
    return two_step_targets(reward, next_value, terminated, terminated, discount)


def let_truncation_win(reward, next_value, terminated, truncated, discount):
    return two_step_targets(reward, next_value, terminated & ~truncated, truncated, discount)


def keep_the_roll(reward, next_value, terminated, truncated, discount):
    one_step = reward + discount * next_value * ~terminated
    two_step = reward + discount * one_step.roll(-1, dims=0)
    return torch.where(terminated | truncated, one_step, two_step)


def end_the_task_with_the_batch(reward, next_value, terminated, truncated, discount):
    terminated = terminated.clone()
    terminated[-1] = True
    return two_step_targets(reward, next_value, terminated, truncated, discount)


def mark_the_last_step_in_place(reward, next_value, terminated, truncated, discount):
    truncated[-1] = True
    return keep_the_roll(reward, next_value, terminated, truncated, discount)


def look_all_the_way_ahead(reward, next_value, terminated, truncated, discount):
    targets = reward + discount * next_value * ~terminated
    for t in reversed(range(len(reward) - 1)):
        further = reward[t] + discount * targets[t + 1]
        targets[t] = torch.where(terminated[t] | truncated[t], targets[t], further)
    return targets


def end_all_rooms_together(reward, next_value, terminated, truncated, discount):
    anywhere = (terminated | truncated).any(1, keepdim=True).expand_as(truncated)
    return two_step_targets(reward, next_value, terminated, anywhere, discount)


def never_look_ahead(reward, next_value, terminated, truncated, discount):
    return reward + discount * next_value * ~terminated


def fix_the_discount(reward, next_value, terminated, truncated, discount):
    return two_step_targets(reward, next_value, terminated, truncated, 0.5)


WRONG = [
    take_every_end_for_termination,
    take_every_end_for_truncation,
    ignore_the_time_limit,
    let_truncation_win,
    keep_the_roll,
    end_the_task_with_the_batch,
    mark_the_last_step_in_place,
    look_all_the_way_ahead,
    end_all_rooms_together,
    never_look_ahead,
    fix_the_discount,
]
