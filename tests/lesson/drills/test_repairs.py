"""The check, on repairs that are written differently and on changes that only look like repairs."""

import random
from functools import cache

import pytest

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.lesson.drills import behaviour, catalogue, detecting, drift, proving, reordering

COURSE = load_course(builtin_folder())

EPSILON = "centered / (groups.std(dim=1, keepdim=True) + 1e-5)"
STD = "groups.std(dim=1, keepdim=True)"
RIGHT = [
    (
        "dqn_warehouse",
        "copy.deepcopy(network)",
        "nn.Sequential(nn.Linear(2, 24), nn.Tanh(), nn.Linear(24, 4))\n"
        "    target_network.load_state_dict(network.state_dict())",
    ),
    ("grpo_echo", "1e-5", "1e-8"),
    (
        "grpo_echo",
        "def advantages_of(rewards):\n",
        "ROWS = PROMPTS * GROUP_SIZE\ndef advantages_of(rewards, size=GROUP_SIZE):\n"
        "    rewards = rewards.view(ROWS // size, size).flatten()\n",
    ),
    ("grpo_echo", "1e-5", "1e-4"),
    ("grpo_echo", EPSILON, f"torch.where({STD} > 0, centered / {STD}, 0.0)"),
    (
        "grpo_echo",
        "wanted = prompts.repeat_interleave(GROUP_SIZE)",
        "wanted = prompts[torch.arange(len(replies)) // GROUP_SIZE]",
    ),
    ("grpo_echo", "(divergence * mask).sum() / mask.sum()", "divergence[mask].mean()"),
    ("multi_agent_drones", "1e-6", "1e-4"),
    (
        "dqn_warehouse",
        'GAMMA * best * ~batch["terminated"]',
        'torch.where(batch["terminated"], 0, GAMMA * best)',
    ),
    ("dqn_warehouse", "buffer.extend(episode)", "[buffer.add(row) for row in episode]"),
    (
        "ppo_docking",
        "self.position += 0.4 * thrust + 0.05",
        "self.position = self.position + 0.4 * thrust + 0.05",
    ),
    ("finetune_replies", "mask.sum(dim=1).clamp(min=1)", "(mask.sum(dim=1) + 1e-8)"),
    (
        "finetune_replies",
        'F.cross_entropy(logits[:, :-1].transpose(1, 2), tokens[:, 1:], reduction="none")',
        "-logits[:, :-1].log_softmax(-1).gather(2, tokens[:, 1:, None])[..., 0]",
    ),
    (
        "recurrent_courier",
        "hidden * ~done[:, t].unsqueeze(-1)",
        "hidden.masked_fill(done[:, t, None], 0)",
    ),
    ("reward_model", "mask.sum(dim=1, keepdim=True)", "(mask.sum(dim=1, keepdim=True) + 1e-6)"),
    ("pump_pipeline", "errors.mean().item() * len(batch)", "sum(errors.tolist())"),
    (
        "pump_pipeline",
        'return {"training loss"',
        'print(losses)\n    return {"mine": 1, "training loss"',
    ),
    (
        "world_model_kiln",
        "for transition in transitions(rollout):\n            buffer.add(transition)",
        "buffer.extend(transitions(rollout))",
    ),
]
WRONG = [
    ("pump_pipeline", "shuffle=True", "shuffle=True, drop_last=True"),
    ("pump_pipeline", "seen += len(batch)", "seen += 16 if seen < 64 else 1"),
    (
        "pump_pipeline",
        '"signal": signal.expand(-1, CHANNELS)',
        '"signal": nn.functional.pad(signal, (0, CHANNELS - signal.shape[1]))',
    ),
    ("pump_pipeline", "rng = np.random.default_rng(seed)", "rng = np.random.default_rng(0)"),
    ("recurrent_courier", "hidden = hidden.detach()", "hidden = torch.zeros(COURIERS, WIDTH)"),
    ("recurrent_courier", "(door_loss + tip_loss).backward()", "pass"),
    ("dqn_warehouse", "buffer.add(demonstration())", "pass"),
    (
        "finetune_replies",
        "(losses * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)",
        "((losses * mask).sum(dim=1) / mask.sum(dim=1))[mask.any(dim=1)]",
    ),
    ("grpo_echo", EPSILON, "centered"),
    ("grpo_echo", "lr=0.03", "lr=0.031"),
    ("grpo_echo", '"reward": mean_rewards, ', ""),
]


@cache
def source_of(name):
    return catalogue.read_program(COURSE.folder / "drills" / f"{name}.py")


def difference_with(name, old, new):
    source = source_of(name)
    assert source.count(old) == 1
    return drift.first_real_difference(behaviour.load(source.replace(old, new))["main"], source)


@pytest.mark.parametrize(("name", "old", "new"), RIGHT)
def test_a_repair_in_other_words_passes(name, old, new):
    assert difference_with(name, old, new) is None


@pytest.mark.parametrize(("name", "old", "new"), WRONG)
def test_a_change_that_only_runs_does_not_pass(name, old, new):
    difference = difference_with(name, old, new)
    assert difference and difference.actual.error is None
    main = behaviour.load(source_of(name).replace(old, new))["main"]
    assert not reordering.draws_differently(main, source_of(name), difference.case)


def test_a_fix_that_needs_two_sizes_to_be_equal_does_not_pass():
    source = source_of("grpo_echo").replace("PROMPTS = 7", "PROMPTS = 6")
    lucky = behaviour.load(source.replace("view(-1, GROUP_SIZE)", "view(GROUP_SIZE, -1)"))
    sizes = dict(behaviour.first_difference(lucky["main"], source).case.sizes)
    assert sizes["PROMPTS"] != sizes["GROUP_SIZE"] and lucky["PROMPTS"] == 6


def test_a_size_that_the_program_cannot_change_is_left_as_it_is():
    source = "FIXED = 3\nFREE = 5\ndef main(seed):\n    return {'x': {3: FREE}[FIXED]}\n"
    last = behaviour.cases(source, behaviour.load(source)["main"])[-1]
    assert last.sizes == (("FIXED", 3), ("FREE", 7))


SAMPLING = '''\
"""Sample for each prompt."""
import torch
PROMPTS = 3
GROUP_SIZE = 20
def main(seed):
    torch.manual_seed(seed)
    odds = torch.eye(PROMPTS) + 0.1
    replies = odds.repeat_interleave(GROUP_SIZE, 0).multinomial(1).view(PROMPTS, -1)
    return {"reward": (replies == torch.arange(PROMPTS)[:, None]).float().mean(1)}
'''
DRAW = "odds.repeat_interleave(GROUP_SIZE, 0).multinomial(1).view(PROMPTS, -1)"
TILED = "odds.repeat(GROUP_SIZE, 1).multinomial(1)"


@pytest.mark.parametrize(
    ("draw", "passes"),
    [
        ("odds.multinomial(GROUP_SIZE, replacement=True)", True),
        (f"{TILED}.view(-1, PROMPTS).t()", True),
        (f"torch.nn.Linear(2, 2) and {DRAW}", True),
        (f"torch.nn.Linear(2, 2) and {TILED}.view(PROMPTS, -1)", False),
        ("(odds + 0.1).multinomial(GROUP_SIZE, replacement=True)", False),
    ],
)
def test_a_fix_that_reorders_the_draws_is_judged_by_its_averages(draw, passes):
    lines = (f"    replies = {each}\n" for each in (DRAW, f"{TILED}.view(PROMPTS, -1)"))
    bug = catalogue.Bug("group", "main", 8, *lines)
    drill = catalogue.Drill("sampling", SAMPLING, bug, catalogue.Symptom())
    main = behaviour.load(SAMPLING.replace(DRAW, draw))["main"]
    case = behaviour.first_difference(main, SAMPLING).case
    assert reordering.draws_differently(main, SAMPLING, case)
    averages = reordering.compare_averages(main, drill)
    assert averages.is_decided and (averages.difference is None) == passes


def test_the_experiment_in_a_debrief_runs_as_it_is_written():
    drills = catalogue.read_drills(COURSE.folder / "drills" / "recurrent_courier.py")
    drill = next(each for each in drills if (each.bug.function, each.bug.planted) == ("unroll", ""))
    codes = [each.code for each in detecting.catches(drill) if each.tool == "check_batch"]
    code = next(each for each in codes if 'ends=inputs["done"]' in each)
    assert detecting.evaluate(code, drill.planted).findings
    assert not detecting.evaluate(code, drill.source).findings


def test_copying_the_shown_figures_does_not_pass():
    source = source_of("grpo_echo")
    shown = behaviour.sound_run(source, behaviour.SHOWN_SEED).figures
    assert behaviour.first_difference(lambda seed: shown, source).case.seed == behaviour.SEEDS[1]


def test_an_endless_loop_is_stopped_even_if_it_catches_exceptions():
    def main(seed):
        while True:
            try:
                int("not a number")
            except Exception:
                continue

    assert isinstance(behaviour.run(main, 0, patience=0.05).error, behaviour.TooSlow)


def sample():
    """One drill of each program; `tdtutor author check` proves them all."""
    drills = catalogue.course_drills(COURSE)[0]
    random.Random(0).shuffle(drills)
    return {drill.program: drill for drill in drills}.values()


@pytest.mark.parametrize("drill", sample(), ids=lambda drill: drill.program)
def test_the_bug_changes_behaviour_and_its_repair_passes(drill):
    assert proving.disproof(drill) == ""
