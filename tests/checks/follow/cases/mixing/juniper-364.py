import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(6)
G, VOCAB, NEW = 4, 20, 2
questions = torch.randint(1, 10, (9, 4))
problems = [{"prompt": q, "answer": q.sum() % VOCAB} for q in questions]
config = GPT2Config(vocab_size=VOCAB, n_positions=16, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
policy = GPT2LMHeadModel(config).eval()
opt = torch.optim.AdamW(policy.parameters(), lr=1e-2)


@torch.no_grad()
def complete(ids):
    for _ in range(NEW):
        probs = policy(ids).logits[:, -1].softmax(-1)
        ids = torch.cat([ids, torch.multinomial(probs, 1)], dim=1)
    return ids


for batch in DataLoader(problems, batch_size=3):
    prompts = batch["prompt"].repeat_interleave(G, dim=0)
    answers = batch["answer"].repeat(G)
    sequences = complete(prompts)
    reward = -(sequences[:, -1] - answers).abs().float().view(-1, G)
    adv = ((reward - reward.mean(1, keepdim=True)) / (reward.std(1, keepdim=True) + 1e-4)).flatten()
    logits = policy(sequences).logits[:, -NEW - 1 : -1]
    logp = F.log_softmax(logits, -1).gather(-1, sequences[:, -NEW:, None]).sum((1, 2))
    loss = -(adv * logp).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"loss {loss.item():.6f}")
