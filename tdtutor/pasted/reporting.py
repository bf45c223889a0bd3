"""Put the matches into words."""

import textwrap

from tdtutor.pasted.matching import Match

_WIDTH = 96
# For each lesson: what usually lies behind such a message, and what to try first.
ADVICE = {
    "batch_dims": (
        "A TensorDict's batch_size or keys are not what the code assumes. Every leaf must start "
        "with the batch size, and a nested key needs its whole path.",
        "Print the TensorDict, and compare its batch_size and keys with the message.",
    ),
    "last_batch": (
        "The code relies on the configured batch size, and the last batch has fewer rows.",
        "Take the row count from the data, as in len(batch). Drop the last batch only where a "
        "layer such as BatchNorm cannot work on one row.",
    ),
    "collate_kwargs": (
        "The call uses a keyword, a name or a form that the installed version does not have.",
        "Read the installed signature with inspect.signature or help, then drop or rename it.",
    ),
    "collector_stacking": (
        "One leaf changes shape between steps, often when an episode ends or on a reset, so the "
        "steps cannot be stacked.",
        "Run tdtutor.check_env(env), which goes through ends of episodes. If the env is clean, "
        "look at the keys that the policy and the collector add.",
    ),
    "lazy_stack_tokens": (
        "The members of a lazy stack differ in shape at this key, so it cannot be read as one "
        "dense tensor.",
        "Read it with get(key, as_list=True), or as a padded or nested tensor.",
    ),
    "async_info": (
        "A vector env resets finished sub-envs by itself, so its info changes keys and episodes "
        "from step to step.",
        "Check the env's autoreset_mode, and give each info key a spec and keep its mask.",
    ),
    "silent_broadcast": (
        "Shapes such as [N] and [N, 1] meet, or a batch of one loses an axis or has no spread.",
        "Run the step inside `with tdtutor.watch() as w:` and read w.findings.",
    ),
    "env_specs": (
        "What the env returns disagrees with its spec or space, in shape, dtype or keys.",
        "Run tdtutor.check_env(env), which names the key and the step.",
    ),
    "odd_sample": (
        "One sample of the batch differs from the others, so they cannot be stacked.",
        "Print the shapes of that batch's samples. With a DataLoader, set num_workers=0 first.",
    ),
    "replay_storage": (
        "The first write set the storage's layout, and a later one does not fit it.",
        "Compare this write with the first. Use add for one item, and extend for a batch.",
    ),
    "aliasing": (
        "Several values share one buffer, so a change to one changes them all.",
        "Clone or copy the value before you keep it or write to it.",
    ),
}
_LIVE = (
    "For a diagnosis from the live data, run the code with `tdtutor run SCRIPT`, or put "
    "`%load_ext tdtutor` in the notebook."
)


def report(matches: list[Match]) -> str:
    if not matches:
        nothing = "No match: nothing matches a failure that the course teaches. Check that the "
        return _wrap(f"{nothing}paste includes the error's last line. {_LIVE}")
    label = "This is a match on text, so treat it as a lead."
    return "\n\n".join([*map(_block, matches), _wrap(f"{label} {_LIVE}")])


def _block(match: Match) -> str:
    cause, first_step = ADVICE[match.lesson]
    # What the text shows is left unwrapped, so that it can be searched for and copied.
    shown = [f"  {label}: {value}" for label, value in (("Matched", match.message), *match.facts)]
    advice = [_wrap(f"Usual cause: {cause}", "  "), _wrap(f"Try first: {first_step}", "  ")]
    return "\n".join([f"Likely lesson: {match.lesson} (a match on text)", *shown, *advice])


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent * 2)
