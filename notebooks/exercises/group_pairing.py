import torch

from tdtutor.checking import case, same, unchanged

HINTS = [
    "In a rating such as 203, the hundreds are the photo and the rest is the caption. Is each "
    "caption in its own place? Was it paired with its own photo?",
    "Three steps decide the order. Are the photos repeated in the order of the captions? "
    "Is everything that the judge gets sorted alike? Does the last line undo the sort?",
    "Copy with `repeat_interleave(tries, dim=0)`, give the judge `photo_rows[order]`, and put the "
    "ratings back with `order.argsort()`.",
]

DEBRIEF = (
    "Three ways to misalign two tensors, and all kept the shape. One photo hides two of "
    "them. The third hides whenever the sort only swaps rows in pairs, as it must with two rows: "
    "such a permutation is its own inverse."
)


def rate(judge, photos, captions):
    count, tries, words = captions.shape
    photo_rows = photos.repeat_interleave(tries, dim=0)
    caption_rows = captions.reshape(count * tries, words)
    order = (caption_rows != 0).sum(1).argsort(descending=True, stable=True)
    ratings = judge(photo_rows[order], caption_rows[order])
    return ratings[order.argsort()].view(count, tries)


SOLUTION = rate


def add_up(photos, captions):
    return photos.sum(-1) + captions.sum(-1)


def weigh(photos, captions):
    return (photos[..., 0] * captions[..., 0]).sin() + photos[..., -1] * captions.sum(-1)


def as_a_judge(rating):
    calls = []

    def judge(photo_rows, caption_rows):
        calls.append(len(caption_rows))
        assert len(calls) == 1, "Call the judge only once."
        paired = photo_rows.ndim == caption_rows.ndim == 2 and len(photo_rows) == len(caption_rows)
        assert paired, "The judge takes `[rows, features]` and `[rows, words]`."
        lengths = (caption_rows != 0).sum(1).tolist()
        in_order = lengths == sorted(lengths, reverse=True)
        assert in_order, f"The judge wants the longest caption first, but got lengths {lengths}."
        return rating(photo_rows, caption_rows)

    return judge


def check(answer):
    for lengths in [[[1, 2]], [[2, 1], [3, 4]], [[1, 3, 2]], [[2], [1], [3]]]:
        photos = 100.0 * torch.arange(1, len(lengths) + 1).unsqueeze(-1)
        captions = (torch.arange(4) < torch.tensor(lengths).unsqueeze(-1)).long()
        try_on(answer, add_up, "the judge that adds up", photos, captions)
    for count, tries in [(3, 4), (4, 2), (3, 3), (1, 1)]:
        real = torch.arange(5) < torch.randint(1, 6, (count, tries, 1))
        captions = torch.randint(1, 30, real.shape) * real
        try_on(answer, weigh, "another judge", torch.rand(count, 6), captions)


def try_on(answer, rating, name, photos, captions):
    count, tries, _ = captions.shape
    inputs = {"photos": photos, "captions": captions}
    with case(f"count = {count}, tries = {tries}, and {name}", **inputs), unchanged(**inputs):
        wanted = rating(photos.unsqueeze(1), captions)
        same(answer(as_a_judge(rating), photos, captions), wanted, "ratings")


def parts(photos, captions):
    caption_rows = captions.flatten(0, 1)
    order = (caption_rows != 0).sum(1).argsort(descending=True, stable=True)
    return photos.repeat_interleave(captions.shape[1], dim=0), caption_rows, order


def keep_the_repeat(judge, photos, captions):
    _, caption_rows, order = parts(photos, captions)
    ratings = judge(photos.repeat(captions.shape[1], 1)[order], caption_rows[order])
    return ratings[order.argsort()].view(captions.shape[:2])


def leave_the_photos_unsorted(judge, photos, captions):
    photo_rows, caption_rows, order = parts(photos, captions)
    return judge(photo_rows, caption_rows[order])[order.argsort()].view(captions.shape[:2])


def sort_a_second_time(judge, photos, captions):
    photo_rows, caption_rows, order = parts(photos, captions)
    return judge(photo_rows[order], caption_rows[order])[order].view(captions.shape[:2])


def never_put_them_back(judge, photos, captions):
    photo_rows, caption_rows, order = parts(photos, captions)
    return judge(photo_rows[order], caption_rows[order]).view(captions.shape[:2])


def do_not_sort(judge, photos, captions):
    return judge(*parts(photos, captions)[:2]).view(captions.shape[:2])


def one_photo_at_a_time(judge, photos, captions):
    pairs = zip(photos.split(1), captions.split(1), strict=True)
    return torch.cat([rate(judge, *pair) for pair in pairs])


def do_without_the_judge(judge, photos, captions):
    return add_up(photos.unsqueeze(1), captions)


WRONG = [
    keep_the_repeat,
    leave_the_photos_unsorted,
    sort_a_second_time,
    never_put_them_back,
    do_not_sort,
    one_photo_at_a_time,
    do_without_the_judge,
]
