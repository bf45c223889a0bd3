import torch
from tensordict import TensorDict, TensorDictBase

from tdtutor.checking import case, same, unchanged

HINTS = [
    "The guess is right for most sizes. What does it do when a prompt is `K` tokens long?",
    'The result and its child `"replies"` need different batch sizes. Build the child first.',
    "The child's batch size is `[P, K]`, which is the shape of `score`. The parent's is `[P]`.",
]

DEBRIEF = (
    "A prompt is one sample, so the parent has one batch dim. A reply is one sample of the child, "
    "which has two. The guess failed only when two unrelated sizes were equal, which is why "
    "tests should try both equal and distinct sizes."
)


def pack(prompt, tokens, score):
    replies = TensorDict(tokens=tokens, score=score, batch_size=score.shape)
    return TensorDict(prompt=prompt, replies=replies, batch_size=[len(prompt)])


SOLUTION = pack


def check(answer):
    sizes = [(2, 4, 3, 1), (2, 3, 3, 1), (2, 5, 3, 7), (2, 3, 3, 7), (1, 5, 3, 7), (4, 6, 1, 2)]
    sizes += [(1, 1, 1, 1), (3, 3, 3, 3), (7, 12, 9, 1)]
    for prompts, prompt_length, replies, reply_length in sizes:
        prompt = torch.randint(50, (prompts, prompt_length))
        tokens = torch.randint(50, (prompts, replies, reply_length))
        score = 5 * torch.randn(prompts, replies)
        expected = pack(prompt, tokens, score).clone()
        label = f"P = {prompts}, K = {replies}, and prompts of length {prompt_length}"
        with case(label, prompt=prompt, tokens=tokens, score=score):
            with unchanged(prompt=prompt, tokens=tokens, score=score):
                batch = answer(prompt, tokens, score)
            if isinstance(batch, TensorDictBase):  # a lazy stack is as good as a dense one
                batch = batch.to_tensordict()
            same(batch, expected, "batch")


def one_batch_size_for_both(prompt, tokens, score):
    leaves = {"prompt": prompt, "replies": {"tokens": tokens, "score": score}}
    return TensorDict(leaves, batch_size=[len(prompt)])


def guess_one_axis(prompt, tokens, score):
    leaves = {"prompt": prompt, "replies": {"tokens": tokens, "score": score}}
    return TensorDict(leaves).auto_batch_size_(1)


def no_batch_size_on_the_parent(prompt, tokens, score):
    replies = TensorDict(tokens=tokens, score=score, batch_size=score.shape)
    return TensorDict(prompt=prompt, replies=replies)


def repeat_the_prompt(prompt, tokens, score):
    repeated = prompt[:, None].expand(*score.shape, -1)
    leaves = {"prompt": repeated, "replies": {"tokens": tokens, "score": score}}
    return TensorDict(leaves, batch_size=score.shape)


def keep_three_replies(prompt, tokens, score):
    return pack(prompt, tokens[:, :3], score[:, :3])


def clamp_the_scores(prompt, tokens, score):
    return pack(prompt, tokens, score.clamp(0, 1))


def copy_and_clear_the_scores(prompt, tokens, score):
    batch = pack(prompt, tokens, score).clone()
    score.zero_()
    return batch


WRONG = [
    one_batch_size_for_both,
    guess_one_axis,
    no_batch_size_on_the_parent,
    repeat_the_prompt,
    keep_three_replies,
    clamp_the_scores,
    copy_and_clear_the_scores,
]
