"""The check, on repairs that are written differently and on changes that only look like repairs."""

import random
from functools import cache

import pytest

from tdtutor.course.manifest import builtin_folder, load_course
from tdtutor.lesson.drills import behaviour, catalogue, proving

COURSE = load_course(builtin_folder())

EPSILON = "centred / (groups.std(dim=1, keepdim=True) + 1e-5)"
STD = "groups.std(dim=1, keepdim=True)"
RIGHT = [
    (
        "grpo_echo",
        "copy.deepcopy(writer).requires_grad_(False)",
        "Writer().requires_grad_(False)\n    reference.load_state_dict(writer.state_dict())",
    ),
    (
        "dqn_warehouse",
        "copy.deepcopy(network)",
        "nn.Sequential(nn.Linear(2, 24), nn.Tanh(), nn.Linear(24, 4))\n"
        "    target_network.load_state_dict(network.state_dict())",
    ),
    ("grpo_echo", "1e-5", "1e-8"),
    ("grpo_echo", "1e-5", "1e-4"),
    ("grpo_echo", EPSILON, f"torch.where({STD} > 0, centred / {STD}, 0.0)"),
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
    ("grpo_echo", EPSILON, "centred"),
    ("grpo_echo", '"reward": mean_rewards, ', ""),
]


@cache
def source_of(name):
    return catalogue.read_program(COURSE.folder / "drills" / f"{name}.py")


def difference_with(name, old, new):
    source = source_of(name)
    assert source.count(old) == 1
    return behaviour.first_difference(behaviour.load(source.replace(old, new))["main"], source)


@pytest.mark.parametrize(("name", "old", "new"), RIGHT)
def test_a_repair_in_other_words_passes(name, old, new):
    assert difference_with(name, old, new) is None


@pytest.mark.parametrize(("name", "old", "new"), WRONG)
def test_a_change_that_only_runs_does_not_pass(name, old, new):
    difference = difference_with(name, old, new)
    assert difference and difference.actual.error is None


def test_copying_the_shown_figures_does_not_pass():
    source = source_of("grpo_echo")
    shown = behaviour.sound_run(source, behaviour.SHOWN_SEED).figures
    assert behaviour.first_difference(lambda seed: shown, source).seed == behaviour.SEEDS[1]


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
