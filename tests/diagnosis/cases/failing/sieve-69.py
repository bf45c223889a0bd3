import torch
from torch.utils.data import DataLoader, default_collate

readings = [
    {"pulse": torch.rand(5), "quality": q} for q in (0.9, 0.8, 0.2, 0.7, 0.9, 0.6, 0.1, 0.3)
]


def collate(items):
    usable_items = [item for item in items if item["quality"] > 0.5]
    return default_collate(usable_items)


for batch in DataLoader(readings, batch_size=3, collate_fn=collate):
    print(batch)
