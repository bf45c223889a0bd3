import statistics

import torch

from tdtutor.checking import case, hints, same, unchanged

HINTS = [
    "It is right for one photo, and wrong for several. Which steps mix one photo with another?",
    "Dim 0 is the photos. Look for it in the `mean`, and remember that a `max()` with no dim "
    "runs over all of them.",
    "Take the mean over `dim=(2, 3)`, and the largest value with "
    "`amax(dim=(1, 2, 3), keepdim=True)`.",
]

HINTS_FOR_ONE_PHOTO = [
    "It is wrong for a single photo, so no other row is to blame. Follow the values by hand.",
    "Send `torch.arange(6).view(1, 1, 2, 3)` through the step that makes `planes`. The first "
    "channel's values are 0 and 3. Is that what `planes[0, 0]` holds?",
    "`reshape` cannot move a dim, and `permute(0, 3, 1, 2)` can. After that, each channel has a "
    "mean of its own, and the three channels share one divisor.",
]

DEBRIEF = (
    "The mean and the maximum ran over the photos, so each photo depended on the others. "
    "`check_batch` finds both. The `reshape` scrambled each photo within its own row, the same "
    "alone as in a batch. Only values that you can follow by hand show that."
)


def prepare(photos):
    planes = photos.permute(0, 3, 1, 2)
    centred = planes - planes.mean(dim=(2, 3), keepdim=True)
    return centred / centred.abs().amax(dim=(1, 2, 3), keepdim=True)


SOLUTION = prepare


def by_hand(photo):
    planes = [photo[:, :, channel] for channel in range(3)]
    centred = [plane - statistics.mean(plane.flatten().tolist()) for plane in planes]
    return torch.stack(centred) / max(plane.abs().max() for plane in centred)


def check(answer):
    first, second = [[[0.0, 1, 2], [8, 5, 2]]], [[[3.0, 9, 4], [5, 5, 3]]]
    batches = [torch.tensor([first]), torch.tensor([first, second])]
    for count, height, width in [(4, 2, 5), (3, 3, 3), (2, 4, 1)]:
        brightness = torch.logspace(-2, 1, count).view(-1, 1, 1, 1)
        batches.append(brightness * (1 - torch.rand(count, height, width, 3) ** 3))
    for photos in batches:
        count, height, width, _ = photos.shape
        label = f"count = {count}, height = {height}, width = {width}"
        with case(label, photos=photos), unchanged(photos=photos):
            wanted = torch.stack([by_hand(photo) for photo in photos])
            with hints(*(HINTS if count > 1 else HINTS_FOR_ONE_PHOTO)):
                same(answer(photos), wanted, tolerance=1e-4)


def centre(photos, over=(2, 3)):
    planes = photos.permute(0, 3, 1, 2)
    return planes - planes.mean(dim=over, keepdim=True)


def scale(centred, over=(1, 2, 3)):
    return centred / centred.abs().amax(dim=over, keepdim=True)


def run_the_starter_on_each_photo(photos):
    planes = photos.reshape(len(photos), 3, *photos.shape[1:3])
    return scale(planes - planes.mean(dim=(2, 3), keepdim=True))


def swap_height_and_width(photos):
    return prepare(photos.transpose(1, 2)).reshape(prepare(photos).shape)


def keep_the_mean_of_the_batch(photos):
    return scale(centre(photos, over=(0, 2, 3)))


def keep_the_maximum_of_the_batch(photos):
    return scale(centre(photos), over=(0, 1, 2, 3))


def centre_all_channels_together(photos):
    return scale(centre(photos, over=(1, 2, 3)))


def scale_each_channel(photos):
    return scale(centre(photos), over=(2, 3)).nan_to_num()


def forget_the_absolute_value(photos):
    return centre(photos) / centre(photos).amax(dim=(1, 2, 3), keepdim=True)


def centre_in_place(photos):
    photos -= photos.mean(dim=(1, 2), keepdim=True)
    return prepare(photos)


WRONG = [
    run_the_starter_on_each_photo,
    swap_height_and_width,
    keep_the_mean_of_the_batch,
    keep_the_maximum_of_the_batch,
    centre_all_channels_together,
    scale_each_channel,
    forget_the_absolute_value,
    centre_in_place,
]
