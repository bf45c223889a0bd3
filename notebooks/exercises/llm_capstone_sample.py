import torch

from tdtutor.checking import case, same, unchanged

END, PAD = 9, 10

HINTS = [
    "The shapes are right, so look at the values. What should one row's next-token "
    "probabilities sum to? `multinomial` does not mind if they do not.",
    "`policy(ids)` has three dims. Write down what each one means, and see which of them the "
    "softmax runs along.",
    "Dim 1 is the positions. The 11 tokens are on the last dim, so use `softmax(-1)`.",
]

DEBRIEF = (
    "The softmax ran along the positions, as lesson 13's ran along the rows. `softmax(1)` is right "
    "for logits of `[rows, tokens]`, and turns wrong when someone adds a dim. No row leaked into "
    "another, so a row run alone would not have shown it, unless you also removed its padding."
)


@torch.no_grad()
def sample(policy, prompts, limit):
    ids = prompts
    finished = torch.zeros(len(prompts), 1, dtype=torch.bool)
    for _ in range(limit):
        probs = policy(ids).softmax(-1)
        token = probs[:, -1].multinomial(1).masked_fill(finished, PAD)
        finished = finished | (token == END)
        ids = torch.cat([ids, token], dim=1)
    return ids[:, -limit:]


SOLUTION = sample


def counting_down(ids):
    """Logits that are sure of one less than the smallest token so far, and of END after 0."""
    smallest = ids.cummin(1).values
    following = torch.where(smallest > 0, smallest - 1, END)
    return 200.0 * torch.nn.functional.one_hot(following, 11)


def hesitating(ids):
    """Logits for the tokens 0, 1 and 2 alone, whose probabilities depend on the last token."""
    probs = torch.full((11, 11), 1e-30)
    probs[:, :3] = torch.tensor([0.6, 0.3, 0.1])
    probs[1, :3] = torch.tensor([0.1, 0.1, 0.8])
    return probs.log()[ids] + ids.unsqueeze(-1)  # adding to all 11 logits changes no probability


def check(answer):
    # What a wrong answer draws differs between machines, so the first message quotes none of it.
    with case("200 copies of one prompt, limit=1, and a policy that is sure of token 1"):
        replies = answer(counting_down, torch.tensor([[PAD, 2, 8]] * 200), 1)
        assert isinstance(replies, torch.Tensor), "Return the replies, as a tensor."
        assert replies.shape == (200, 1), "`replies` should have shape [200, 1]."
        assert (replies == 1).all(), (
            "After this prompt, token 1 has a logit of 200 and the others have 0. "
            "Every reply should be [1], but you drew other tokens."
        )

    for starts, limit in [([2, 0], 4), ([3], 6), ([7, 1, 4], 5), ([0, 1], 4), ([5, 0], 1)]:
        prompts = torch.tensor([[PAD, start, 8] for start in starts])
        replies = [[*range(start - 1, -1, -1), END, *[PAD] * limit][:limit] for start in starts]
        label = f"limit={limit}, and a policy that is sure to count down to 0 and then END (9)"
        with case(label, prompts=prompts), unchanged(prompts=prompts):
            same(answer(counting_down, prompts, limit), torch.tensor(replies), "replies")

    prompts = torch.tensor([[0], [1]]).repeat(4000, 1)
    with case("4,000 replies to each of two prompts, from a policy that is unsure"):
        replies = answer(hesitating, prompts, 2)
        assert replies.shape == (8000, 2), "`replies` should have shape [8000, 2]."
        before = torch.cat([prompts, replies[:, :1]], dim=1)
        for place in (0, 1):
            for last, probs in {0: [0.6, 0.3, 0.1], 1: [0.1, 0.1, 0.8]}.items():
                drawn = replies[before[:, place] == last, place]
                for token, prob in enumerate(probs):
                    frequency = (drawn == token).float().mean()
                    assert abs(frequency - prob) < 0.04, (
                        f"After token {last}, the policy gives token {token} a probability of "
                        f"{prob:.0%}. You drew it {frequency:.0%} of the time."
                    )


def drawing(draw, pad=True):
    def answer(policy, prompts, limit):
        ids = prompts
        for _ in range(limit):
            finished = (ids[:, prompts.shape[1] :] == END).any(1, keepdim=True)
            token = draw(policy(ids)).masked_fill(finished & pad, PAD)
            ids = torch.cat([ids, token], dim=1)
        return ids[:, -limit:]

    return answer


def softmax_over_the_rows(*arguments):
    return drawing(lambda logits: logits[:, -1].softmax(0).multinomial(1))(*arguments)


def take_the_likeliest(*arguments):
    return drawing(lambda logits: logits[:, -1:].argmax(-1))(*arguments)


def add_a_second_softmax(*arguments):
    return drawing(lambda logits: logits.softmax(1)[:, -1].softmax(-1).multinomial(1))(*arguments)


def lower_the_temperature(*arguments):
    return drawing(lambda logits: (logits[:, -1] / 0.7).softmax(-1).multinomial(1))(*arguments)


def go_on_after_the_end(*arguments):
    return drawing(lambda logits: logits[:, -1].softmax(-1).multinomial(1), pad=False)(*arguments)


def lose_the_end(*arguments):
    replies = sample(*arguments)
    return replies.masked_fill(replies == END, PAD)


def show_only_the_last_token(policy, prompts, limit):
    return sample(lambda ids: policy(ids[:, -1:]), prompts, limit)


WRONG = [
    softmax_over_the_rows,
    take_the_likeliest,
    add_a_second_softmax,
    lower_the_temperature,
    go_on_after_the_end,
    lose_the_end,
    show_only_the_last_token,
]
