import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import BertConfig, BertModel

torch.manual_seed(12)
reviews = [
    {"ids": torch.randint(1, 50, (int(n),)), "stars": float(n % 5)}
    for n in torch.randint(3, 12, (18,))
]


def collate(rows):
    ids = pad_sequence([r["ids"] for r in rows], batch_first=True)
    return {
        "input_ids": ids,
        "attention_mask": ids.ne(0).long(),
        "stars": torch.tensor([r["stars"] for r in rows]),
    }


class Rater(nn.Module):
    def __init__(self):
        super().__init__()
        config = BertConfig(
            vocab_size=50,
            hidden_size=16,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=32,
        )
        self.bert = BertModel(config, add_pooling_layer=False)
        self.head = nn.Linear(16, 1)

    def forward(self, input_ids, attention_mask):
        hidden = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        pooled = hidden.mean(dim=1)
        return self.head(pooled).squeeze(-1)


model = Rater()
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for batch in DataLoader(reviews, batch_size=6, collate_fn=collate):
    pred = model(batch["input_ids"], batch["attention_mask"])
    loss = F.mse_loss(pred, batch["stars"])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"loss {loss.item():.6f}")
