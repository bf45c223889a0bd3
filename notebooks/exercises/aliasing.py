import numpy as np
import torch
from tensordict import TensorDict, lazy_stack

from tdtutor.checking import case, same

HINTS = [
    "When is the data first copied? By then, how many reads have happened?",
    "The copy must come between one read and the next. `TensorDict(frame)` is not one, since it "
    "shares the arrays' memory, and neither is `frame.copy()`.",
    "`TensorDict(camera.read()).clone()` copies every leaf, nested ones too. "
    "Do that for each read, and stack the results.",
]

DEBRIEF = (
    "The starter did copy, in `torch.stack`, but only after the last read. A copy has to be early "
    "enough, before the next write, and deep enough, down to every leaf."
)


def record(camera, count):
    frames = [TensorDict(camera.read()).clone() for _ in range(count)]
    return torch.stack(frames)


SOLUTION = record


class Camera:
    """Fills its frames in turn. After read `n`, each array counts up from `n * n`."""

    def __init__(self, *frames):
        self.frames, self.reads = frames, 0

    def read(self):
        self.reads += 1
        frame = self.frames[self.reads % len(self.frames)]
        fill(frame, self.reads)
        return frame


def fill(frame, number):
    for value in frame.values():
        if isinstance(value, dict):
            fill(value, number)
        else:
            value.flat = number * number + np.arange(value.size)
            if value.dtype == np.int64:  # a timestamp, too large for float32
                value += 10**12


def plain():
    return {"pixels": np.zeros((1, 2), np.uint8)}


def with_pose():
    pose = {"angle": np.zeros(1), "mount": {"offset": np.zeros(3, np.float32)}}
    return {"depth": np.zeros((2, 5), np.int16), "time": np.zeros(1, np.int64), "pose": pose}


def check(answer):
    for label, count, new_frame, buffers in [
        ("3 frames from a camera with one array", 3, plain, 1),
        ("4 frames from a camera with nested dicts", 4, with_pose, 1),
        ("5 frames from a camera whose two buffers take turns", 5, plain, 2),
        ("a single frame", 1, with_pose, 1),
    ]:
        honest = Camera(*(new_frame() for _ in range(count)))  # reuses nothing
        reads = [honest.read() for _ in range(count)]
        expected = torch.stack([TensorDict(frame) for frame in reads])
        camera = Camera(*(new_frame() for _ in range(buffers)))
        with case(label, reads=reads):
            recording = answer(camera, count)
            assert camera.reads == count, f"It made {camera.reads} reads, and not {count}."
            same(recording, expected, "recording")
        with case(f"{label}, looked at again after a second recording", reads=reads):
            answer(camera, count)
            same(recording, expected, "recording")


def copy_the_dict(camera, count):
    return torch.stack([TensorDict(camera.read().copy()) for _ in range(count)])


def copy_the_tensordict(camera, count):
    return torch.stack([TensorDict(camera.read()).copy() for _ in range(count)])


def clone_too_late(camera, count):
    frames = [camera.read() for _ in range(count)]
    return torch.stack([TensorDict(frame).clone() for frame in frames])


def copy_the_top_level(camera, count):
    frames = [{key: value.copy() for key, value in camera.read().items()} for _ in range(count)]
    return torch.stack([TensorDict(frame) for frame in frames])


def copy_by_converting(camera, count):
    return torch.stack([TensorDict(camera.read()).float() for _ in range(count)])


def spend_a_read_on_the_layout(camera, count):
    recording = TensorDict(camera.read()).expand(count).clone()
    for index in range(count):
        recording[index] = TensorDict(camera.read())
    return recording


def skip_the_copy_for_one_frame(camera, count):
    return TensorDict(camera.read()).unsqueeze(0) if count == 1 else record(camera, count)


def stack_lazily(camera, count):
    return lazy_stack([TensorDict(camera.read()).clone() for _ in range(count)])


def make_up_the_later_frames(camera, count):
    first = record(camera, count)[0]
    return torch.stack([first + index for index in range(count)])


def convert_and_convert_back(camera, count):
    return record(camera, count).apply(lambda leaf: leaf.float().to(leaf.dtype))


def scramble_the_axes(camera, count):
    return record(camera, count).apply(lambda leaf: leaf.transpose(1, -1).reshape(leaf.shape))


def reuse_the_recording(camera, count):
    recording = record(camera, count)
    return vars(camera).setdefault("recording", recording).copy_(recording)


WRONG = [
    copy_the_dict,
    copy_the_tensordict,
    clone_too_late,
    copy_the_top_level,
    copy_by_converting,
    spend_a_read_on_the_layout,
    skip_the_copy_for_one_frame,
    stack_lazily,
    make_up_the_later_frames,
    convert_and_convert_back,
    scramble_the_axes,
    reuse_the_recording,
]
