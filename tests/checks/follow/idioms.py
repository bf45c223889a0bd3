"""Training steps that mix a batch's pieces: on purpose (`sound_`), and by mistake (`leaks_`).

Each returns its loss. A faulty one's docstring is its rule, and its fault is the line so marked.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn

from tdtutor import mark

B, T, D = 6, 7, 4


def rows():
    return mark(torch.randn(B, D), y := torch.randn(B)), y


def tokens(side="right", **more):
    lengths = torch.tensor([7, 3, 5, 2, 6, 4])
    mask = torch.arange(T) < lengths[:, None]
    mask = mask.flip(1) if side == "left" else mask
    ids, y = torch.randint(1, 20, (B, T)) * mask, torch.randn(B)
    return mark(ids, y, mask=mask, **more), mask, y


def rollout():
    obs, reward, done = torch.randn(B, T, D), torch.randn(B, T), torch.zeros(B, T)
    done[0, 2] = done[1, 4] = done[3, 1] = done[3, 5] = 1
    return mark(obs, reward, done, ends=done), reward, done


def documents():
    ids = torch.randint(2, 20, (B, T))
    ids[0, 2] = ids[1, 4] = ids[3, 1] = ids[3, 5] = 1
    return mark(ids, ends=ids == 1, causal=True)


def groups():
    ids = torch.arange(12) // 4
    return mark(torch.randn(12, D), reward := torch.rand(12), groups=ids), reward, ids


def head(x, size=1):
    return nn.Linear(x.shape[-1], size)(x).squeeze(-1)


def embed(ids):
    return nn.Embedding(20, D, padding_idx=0)(ids)


def returns_of(reward, done):
    running, returns = torch.zeros(B), torch.zeros(B, T)
    for t in reversed(range(T)):
        running = reward[:, t] + 0.9 * running * (1 - done[:, t])
        returns[:, t] = running
    return returns


def sound_batch_norm():
    x, y = rows()
    return F.mse_loss(head(nn.BatchNorm1d(D)(x)), y)


def sound_batch_norm_by_hand():
    x, y = rows()
    h = head(x, 3)
    centred = h - h.mean(0)
    return F.mse_loss(head(centred / (centred.square().mean(0) + 1e-5).sqrt()), y)


def sound_standardised_advantage_with_a_gradient():
    x, y = rows()
    advantage = y - head(x)
    return ((advantage - advantage.mean()) / advantage.std() * head(x)).mean()


def sound_baseline():
    x, y = rows()
    return (head(x) * (y - y.mean())).mean()


def sound_masked_whitening():
    ids, mask, _ = tokens()
    values, weights = head(embed(ids)).detach(), mask.float()
    mean = (values * weights).sum() / weights.sum()
    variance = ((values - mean) ** 2 * weights).sum() / weights.sum()
    return ((values - mean) * variance.rsqrt() * head(embed(ids)) * weights / weights.sum()).sum()


def sound_weights_over_their_maximum():
    x, y = rows()
    weights = (y.abs() * B) ** -0.4
    return (weights / weights.max() * (head(x) - y) ** 2).mean()


def sound_weighted_mean():
    x, y = rows()
    return (y.abs() * head(x) ** 2).sum() / y.abs().sum()


def sound_min_max_and_quantile():
    x, y = rows()
    scaled = (x - x.amin(0)) / (x.amax(0) - x.amin(0))
    return F.mse_loss(head(scaled), y.clamp(max=y.quantile(0.9)) - y.median())


def sound_statistic_as_a_feature():
    x, y = rows()
    return F.mse_loss(head(torch.cat([x, x.std(0).mean().expand(B, 1)], 1)), y)


def sound_hard_examples():
    x, y = rows()
    losses = (head(x) - y) ** 2
    order = y.argsort()
    return losses.topk(3).values.mean() + (head(x[order]) * y[order]).mean() + losses[y > 0].sum()


def sound_loop_over_rows():
    x, y = rows()
    return sum((head(row) - target) ** 2 for row, target in zip(x, y, strict=True)) / B


def sound_reduction_in_stages():
    obs, reward, _ = rollout()
    errors = (head(obs) - reward) ** 2
    return errors.mean(0).sum() + errors.sum(1).mean() + errors.mean(0).sqrt().max()


def sound_total_over_steps():
    obs, reward, _ = rollout()
    total = torch.zeros(B)
    for t in range(T):
        total = total + (head(obs[:, t]) - reward[:, t]) ** 2
    return (total / T).mean()


def sound_load_balancing():
    x, _ = rows()
    probs = head(x, 3).softmax(-1)
    return (F.one_hot(probs.argmax(-1), 3).float().mean(0) * probs.mean(0)).sum()


def sound_covariance_penalty():
    x, _ = rows()
    z = head(x, 3)
    z = z - z.mean(0)
    return (z.T @ z / B).square().sum() + z.std(0).mean()


def sound_class_counts():
    x, y = rows()
    labels = (y > 0).long()
    weights = B / torch.bincount(labels, minlength=2).clamp(min=1)
    return F.cross_entropy(head(x, 2), labels, weight=weights)


def sound_two_views():
    x, y = rows()
    first, second = head(torch.cat([x, x + 0.1]), 3).chunk(2)
    return F.cosine_similarity(first, second).mean() + (first @ second.T).diagonal().mean()


def sound_mean_pooling():
    ids, mask, y = tokens()
    return F.mse_loss(head((embed(ids).tanh() * mask[..., None]).sum(1) / mask.sum(1, True)), y)


def sound_sum_of_zero_padding():
    ids, _, y = tokens()
    return F.mse_loss(head(embed(ids).sum(1) / (ids != 0).sum(1, True)), y)


def sound_max_pooling():
    ids, mask, y = tokens()
    return F.mse_loss(head((embed(ids) + (1 - mask.float())[..., None] * -1e9).amax(1)), y)


def sound_attention_pooling():
    ids, mask, y = tokens()
    states = head(embed(ids), D)
    weights = head(states).masked_fill(~mask, -1e4).softmax(1)
    return F.mse_loss(head(torch.einsum("bt,btd->bd", weights, states)), y)


def sound_last_real_step():
    ids, mask, y = tokens()
    states = nn.GRU(D, D, batch_first=True)(embed(ids))[0]
    return F.mse_loss(head(states[torch.arange(B), mask.sum(1) - 1]), y)


def sound_packed_sequence():
    ids, mask, y = tokens()
    packed = rnn.pack_padded_sequence(embed(ids), mask.sum(1), True, enforce_sorted=False)
    _, (last, _) = nn.LSTM(D, D, bidirectional=True)(packed)
    return F.mse_loss(head(torch.cat([last[0], last[1]], 1)), y)


def sound_state_held_over_padding():
    ids, mask, y = tokens("left")
    cell, state, words = nn.GRUCell(D, D), torch.zeros(B, D), embed(ids)
    for t in range(T):
        keep = mask[:, t, None].float()
        state = keep * cell(words[:, t], state) + (1 - keep) * state
    return F.mse_loss(head(state), y)


def sound_convolution_over_zeroed_padding():
    ids, mask, y = tokens()
    states = nn.Conv1d(D, D, 3, padding=1)(embed(ids).mT).mT
    return F.mse_loss(head(states[mask]), y[:, None].expand(B, T)[mask])


def sound_causal_convolution():
    ids, _, _ = tokens(causal=True)
    states = nn.Conv1d(D, D, 3, padding=2)(embed(ids).mT)[..., :T]
    states = nn.Conv1d(D, 20, 3)(F.pad(states, (2, 0)))
    return F.cross_entropy(states[..., :-1], ids[:, 1:], ignore_index=0)


def sound_labels_that_are_shifted_already():
    text = torch.randint(20, (B, T + 1))
    for x, y in ((text[:, :-1], text[:, 1:]), (text[:, :-1].clone(), text[:, 1:].clone())):
        mark(x, y, causal=True)
        states = nn.LSTM(D, D, batch_first=True)(embed(x))[0]
        F.cross_entropy(head(states, 20).mT, y).backward()
    return torch.zeros((), requires_grad=True)


def sound_sequence_advantage():
    ids, mask, _ = tokens(causal=True)
    reward = ((ids == 3) * mask).sum(1) + (head(embed(ids)).detach() * mask).sum(1)
    return (head(embed(ids)) * (reward - reward.mean())[:, None] * mask).sum() / mask.sum()


def sound_rewards_to_go_over_padding():
    ids, mask, _ = tokens()
    rewards = head(embed(ids)).detach() * mask
    return (head(embed(ids)) * rewards.flip(1).cumsum(1).flip(1))[mask].mean()


def sound_returns():
    obs, reward, done = rollout()
    returns = returns_of(reward, done).flatten()
    returns = (returns - returns.mean()) / returns.std()
    chosen = torch.randperm(B * T)[:10]
    return F.mse_loss(head(obs.flatten(0, 1)[chosen]), returns[chosen])


def sound_bootstrapping():
    obs, reward, done = rollout()
    values = head(obs)
    target = reward[:, :-1] + torch.where(done[:, :-1].bool(), 0, values[:, 1:].detach())
    return F.mse_loss(values[:, :-1], target)


def sound_discount_matrix():
    obs, reward, done = rollout()
    episode = done.cumsum(1) - done
    same = episode[:, :, None] == episode[:, None, :]
    return F.mse_loss(head(obs), ((same * torch.ones(T, T).triu()) @ reward[..., None])[..., 0])


def sound_flattened_steps():
    obs, done = torch.randn(T * B, D), torch.rand(T * B) < 0.2
    mark(obs, ends=done, groups=torch.arange(B).repeat(T))
    cell, state, states = nn.GRUCell(D, D), torch.zeros(B, D), []
    for x, ended in zip(obs.view(T, B, D), done.view(T, B), strict=True):
        states.append(state := cell(x, state))
        state = state * ~ended[:, None]
    return F.mse_loss(torch.cat(states), obs)


def sound_packed_documents():
    ids = documents()
    number = (ids == 1).cumsum(1) - (ids == 1).long()
    allowed = (number[:, :, None] == number[:, None, :]) & torch.ones(T, T).tril().bool()
    x = embed(ids)
    x = (x @ x.mT + torch.zeros(B, T, T).masked_fill(~allowed, -1e9)).softmax(-1) @ x
    labels = ids[:, 1:].masked_fill(ids[:, :-1] == 1, -100)
    return F.cross_entropy(head(x, 20)[:, :-1].mT, labels)


def sound_group_mean_and_batch_deviation():
    x, reward, _ = groups()
    by_group = reward.view(-1, 4)
    advantage = (by_group - by_group.mean(1, True)).flatten() / reward.std()
    return (head(x) * (advantage - advantage.mean())).mean()


def sound_group_baseline_by_index():
    x, reward, ids = groups()
    means = torch.zeros(3).index_add(0, ids, reward) / torch.bincount(ids)
    others = ((ids[:, None] == ids).float() @ reward - reward) / 3
    return (head(x) * (2 * reward - means[ids] - others)).mean()


def sound_contrastive_loss_that_says_so():
    x, _ = rows()
    scores = head(x, 3) @ head(x, 3).T  # tdtutor: ignore
    return F.cross_entropy(scores, torch.arange(B))


def sound_gradient_checkpointing():
    x, y = rows()
    hidden = torch.utils.checkpoint.checkpoint(nn.Linear(D, D), x, use_reentrant=False)
    return F.mse_loss(head(hidden), y)


def leaks_softmax_over_rows():
    """axis/rows-mix"""
    x, y = rows()
    probs = head(x, 3).softmax(0)  # fault
    return F.mse_loss(probs[:, 0], y)


def leaks_norm_over_rows():
    """axis/rows-mix"""
    x, y = rows()
    unit = F.normalize(head(x, 3), dim=0)  # fault
    return F.mse_loss(head(unit), y)


def leaks_dueling_mean():
    """axis/rows-mix"""
    x, y = rows()
    advantages = head(x, 3)
    q = head(x)[:, None] + advantages - advantages.mean()  # fault
    return F.mse_loss(q[:, 0], y)


def leaks_maximum_over_rows():
    """axis/rows-mix"""
    x, y = rows()
    best = head(x, B).detach().amax(0)  # fault
    return F.mse_loss(head(x), y + best)


def leaks_one_side_shuffled():
    """axis/rows-moved"""
    x, y = rows()
    x = x[torch.arange(B).roll(1)]  # fault
    chosen = torch.tensor([4, 1, 2])
    predicted = head(x[chosen])
    return F.mse_loss(predicted, y[chosen])


def leaks_reshape_for_transpose():
    """axis/rows-moved"""
    obs, _, _ = rollout()
    by_time = obs.reshape(T, B, D)  # fault
    states = nn.GRU(D, D)(by_time)[0]
    return states.square().mean()


def leaks_contrastive_loss():
    """axis/rows-mix"""
    x, _ = rows()
    scores = head(x, 3) @ head(x, 3).T  # fault
    return F.cross_entropy(scores, torch.arange(B))


def leaks_interleaved_groups():
    """group/rows-moved"""
    x, reward, _ = groups()
    by_group = reward.view(4, -1)  # fault
    advantage = by_group - by_group.mean(0)
    return (head(x) * advantage.flatten()).mean()


def leaks_unmasked_loss():
    """padding/leaks"""
    ids, mask, _ = tokens(causal=True)
    x = embed(ids)
    logits = head(F.scaled_dot_product_attention(x, x, x, is_causal=True), 20)
    return F.cross_entropy(logits[:, :-1].mT, ids[:, 1:])  # fault


def leaks_left_padding_into_a_state():
    """padding/leaks"""
    ids, mask, y = tokens("left")
    states = nn.GRU(D, D, batch_first=True)(embed(ids))[0]  # fault
    return F.mse_loss(head(states[:, -1]), y)


def leaks_first_token_of_left_padding():
    """padding/leaks"""
    ids, mask, y = tokens("left")
    states = embed(ids).tanh()
    first = states[:, 0]  # fault
    return F.mse_loss(head(first), y)


def leaks_padding_into_a_statistic():
    """padding/leaks"""
    ids, mask, _ = tokens()
    values = head(embed(ids)).detach()
    mean = values.mean()  # fault
    return (head(embed(ids)) * (values - mean))[mask].mean()


def leaks_late_done_flag():
    """episode/crosses-end"""
    obs, reward, done = rollout()
    values = head(obs)
    target = reward[:, :-1] + values[:, 1:].detach() * (1 - done[:, 1:])  # fault
    return F.mse_loss(values[:, :-1], target)


def leaks_state_across_episodes():
    """recurrent/state-crosses-end"""
    obs, reward, _ = rollout()
    states = nn.LSTM(D, D, batch_first=True)(obs)[0]  # fault
    return F.mse_loss(head(states), reward)


def leaks_attention_across_documents():
    """packing/attention-crosses-end"""
    x = embed(documents())
    x = F.scaled_dot_product_attention(x, x, x, is_causal=True)  # fault
    return x.square().mean()


def leaks_label_across_documents():
    """packing/documents-mix"""
    ids = documents()
    return F.cross_entropy(head(embed(ids), 20)[:, :-1].mT, ids[:, 1:])  # fault


def leaks_unshifted_labels():
    """causal/reads-target"""
    ids, _, _ = tokens(causal=True)
    return F.cross_entropy(head(embed(ids), 20).mT, ids, ignore_index=0)  # fault


def leaks_mean_over_time():
    """causal/reads-future"""
    series = mark(torch.randn(B, T, D), causal=True)
    centred = series - series.mean(1, keepdim=True)  # fault
    return head(centred).square().mean()


def leaks_state_from_after_the_rollout():
    """causal/reads-future"""
    obs, layer = mark(torch.randn(B, T, D), causal=True), nn.GRU(D, D, batch_first=True)
    old, last = (each.detach() for each in layer(obs))
    new = layer(obs, last)[0]  # fault
    return (new - old).exp().mean()


def leaks_best_value_over_rows():
    """axis/rows-mix"""
    x, y = rows()
    best = head(x, 3).detach().max(0, keepdim=True).values  # fault
    return F.mse_loss(head(x, 3), y[:, None] + 0.9 * best * (y > 0)[:, None])


def leaks_deviation_across_groups():
    """group/groups-mix"""
    x, reward, _ = groups()
    by_group = reward.view(-1, 4)
    advantage = (by_group - by_group.mean(1, True)) / by_group.std(0, keepdim=True)  # fault
    return (head(x) * advantage.flatten()).mean()


def leaks_replies_to_other_prompts():
    """group/copies-misplaced"""
    prompts = mark(torch.randn(3, D))
    logits = head(prompts, 5).repeat(4, 1)  # fault
    replies = torch.distributions.Categorical(logits=logits).sample()
    mark(replies, groups=torch.arange(12) // 4)
    return embed(replies).mean()


def leaks_reset_of_every_row():
    """episode/ends-every-row"""
    obs, _, done = rollout()
    cell, state, total = nn.GRUCell(D, D), torch.zeros(B, D), 0
    for t in range(T):
        state = cell(obs[:, t], state)
        total = total + state.mean()
        state = torch.where(done[:, t].bool().any(), 0.0, state)  # fault
    return total


def sound_replies_to_their_prompts():
    prompts = mark(torch.randn(3, D))
    logits = head(prompts, 5).repeat_interleave(4, 0)
    replies = torch.distributions.Categorical(logits=logits).sample()
    mark(replies, groups=torch.arange(12) // 4)
    return embed(replies).mean()


def sound_branch_on_any_end():
    obs, reward, done = rollout()
    if done.bool().any().item():
        reward = returns_of(reward, done)
    return F.mse_loss(head(obs), reward)
