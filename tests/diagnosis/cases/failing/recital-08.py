import torch
from tensordict import TensorDict
from torch.utils.data import DataLoader

signals = [torch.randn(160) for _ in range(6)]
signals[4] = torch.randn(160, 2)
clips = [
    TensorDict(
        {"audio": {"waveform": signal, "gain_db": torch.zeros(1)}, "note_roll": torch.zeros(10, 4)}
    )
    for signal in signals
]
for batch in DataLoader(clips, batch_size=6, collate_fn=torch.stack):
    print(batch)
