import torch
from torch.utils.data import DataLoader, TensorDataset

from tdtutor.checking import WrongAnswer, case, same

HINTS = [
    "Two lines assume that every batch is full. Only one of them raises an error.",
    "`len(images)` is the number of rows that really arrived.",
    "The mean of the batches' means gives a short batch the same weight as a full one. "
    "Count the hits and the rows, and divide once at the end.",
]

DEBRIEF = (
    "The reshape raised an error. The silent bug was the mean of means, which would have made "
    "your score depend on the batch size. Summing first and dividing once is right for any split."
)


def accuracy(model, loader):
    hits = rows = 0
    for images, labels in loader:
        logits = model(images.reshape(len(images), -1))
        hits += (logits.argmax(-1) == labels).sum().item()
        rows += len(labels)
    return hits / rows


SOLUTION = accuracy


class Classifier(torch.nn.Linear):
    def forward(self, images):
        if images.ndim != 2:
            raise WrongAnswer(
                f"The model got shape {list(images.shape)}, but wants [rows, {self.in_features}]."
            )
        return super().forward(images)


def check(answer):
    for count, batch_size, height, width, miss_every in [
        (4, 2, 1, 3, 3),
        (3, 2, 1, 3, 3),
        (16, 8, 3, 5, 3),
        (21, 8, 3, 5, 3),
        (21, 8, 3, 5, 7),
        (13, 6, 4, 7, 3),
        (3, 8, 2, 5, 3),
        (5, 1, 1, 4, 2),
    ]:
        model = Classifier(height * width, 6)
        images = torch.randn(count, height, width)
        # The model is always right on the very last sample.
        is_hit = torch.arange(count).flip(0) % miss_every != 1
        error = ~is_hit * torch.randint(1, 6, (count,))
        labels = (model(images.flatten(1)).argmax(-1) + error) % 6
        loader = DataLoader(TensorDataset(images, labels), batch_size=batch_size)
        label = f"{count} images of {height} by {width}, in batches of {batch_size}"
        with case(label, labels=labels, predicted=(labels - error) % 6):
            same(answer(model, loader), int(is_hit.sum()) / count, "accuracy")


def hits_by_batch(model, loader):
    return [model(images.flatten(1)).argmax(-1) == labels for images, labels in loader]


def mean_of_means(model, loader):
    accuracies = [hits.float().mean().item() for hits in hits_by_batch(model, loader)]
    return sum(accuracies) / len(accuracies)


def skip_the_short_batch(model, loader):
    full = [hits for hits in hits_by_batch(model, loader) if len(hits) == loader.batch_size]
    return torch.cat(full).float().mean().item()


def divide_by_the_configured_size(model, loader):
    return torch.cat(hits_by_batch(model, loader)).sum().item() / (len(loader) * loader.batch_size)


def fix_the_image_size(model, loader):
    hits = [model(images.reshape(-1, 15)).argmax(-1) == labels for images, labels in loader]
    return torch.cat(hits).float().mean().item()


def squeeze_the_images(model, loader):
    hits = [model(images.flatten(1).squeeze()).argmax(-1) == labels for images, labels in loader]
    return torch.cat(hits).float().mean().item()


def never_ask_the_model(model, loader):
    count = len(loader.dataset)
    return sum(index % 3 != 1 for index in range(count)) / count


def count_only_near_misses(model, loader):
    images, labels = loader.dataset.tensors
    return ((model(images.flatten(1)).argmax(-1) + 1) % 6 != labels).float().mean().item()


WRONG = [
    mean_of_means,
    skip_the_short_batch,
    divide_by_the_configured_size,
    fix_the_image_size,
    squeeze_the_images,
    never_ask_the_model,
    count_only_near_misses,
]
