"""Real failures: collation."""

import numpy as np
import tensordict
import torch
from diagnosis.programs.common import expects, in_a_worker
from tensordict import TensorDict, lazy_stack
from torch.utils.data import DataLoader, Dataset


@expects("sample/unlike-samples", "Item 1", "dataset[1]", entry=1)
def tuple_collate():
    class Samples(Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, i):
            image = torch.rand(3, 4, 4)
            boxes = torch.rand(i + 1, 4)
            return (image, boxes)

    next(iter(DataLoader(Samples(), batch_size=4)))


@expects("sample/unlike-samples", "tags", entry=2)
def list_collate():
    rows = [{"x": torch.rand(2), "tags": ["a"] * n} for n in (2, 2, 3, 2)]
    next(iter(DataLoader(rows, batch_size=4)))


@expects("sample/unlike-samples", "caption", entry=2)
def none_collate():
    rows = [{"x": torch.rand(2), "caption": torch.rand(1)} for n in range(4)]
    rows[2]["caption"] = None
    next(iter(DataLoader(rows, batch_size=4)))


@expects("sample/uncollatable", "caption")
def allnone():
    rows = [{"x": torch.rand(2), "caption": None} for n in range(4)]
    next(iter(DataLoader(rows, batch_size=4)))


@expects("sample/unlike-samples", "mel", entry=2)
def comp_shape():
    rows = [{"x": torch.rand(2), "mel": torch.rand(n, 4)} for n in (3, 3, 5, 3)]

    def coll(rows):
        return {k: torch.stack([r[k] for r in rows]) for k in rows[0]}

    next(iter(DataLoader(rows, batch_size=4, collate_fn=coll)))


@expects("ragged/unlike-lengths", "full")
def chat_misuse():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from torchrl.data.llm import History
    from torchrl.envs.llm import ChatEnv
    from torchrl.envs.llm.transforms import IncrementalTokenizer
    from transformers import PreTrainedTokenizerFast

    tk = Tokenizer(
        models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    tk.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tk.decoder = decoders.ByteLevel()
    tok = PreTrainedTokenizerFast(tokenizer_object=tk, pad_token="!", eos_token="#")
    tok.chat_template = "{% for m in messages %}{{m['role']}}:{{m['content']}};{% endfor %}"
    tensordict.set_list_to_stack(True).set()
    env = ChatEnv(batch_size=(2,), tokenizer=tok, input_mode="history").append_transform(
        IncrementalTokenizer(tok)
    )
    td = env.reset(TensorDict(query=["a", "b"], batch_size=[2]))
    td["history"].full = (
        td["history"].prompt.extend(
            History(role=["assistant"] * 2, content=["x", "y"], batch_size=[2]).unsqueeze(-1),
            dim=-1,
        )
        if False
        else td["history"].prompt
    )
    td["tokens"] = lazy_stack([TensorDict(full=torch.arange(n)) for n in (5, 8)])
    env.step(td)


@expects("ragged/unlike-lengths", "attention_ids", entry=2)
def hf_default():
    from transformers import default_data_collator

    default_data_collator([{"x": 1, "attention_ids": [1] * n} for n in (3, 3, 4, 3)])


@expects("sample/unlike-samples", "targets", entry=1)
def zip_coll():
    def coll(b):
        images, targets = zip(*b)
        return (torch.stack(images), torch.stack(targets))

    next(
        iter(
            DataLoader(
                [(torch.rand(2), torch.rand(n)) for n in (2, 3, 2)], batch_size=3, collate_fn=coll
            )
        )
    )


@expects("batch-size/axes", "batch_size")
def td_loader():
    table = TensorDict(x=torch.rand(4))
    next(iter(DataLoader(table, batch_size=2, shuffle=True, collate_fn=lambda x: x)))


@expects("ragged/unlike-lengths", "padding")
def tok_pad():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    t = Tokenizer(models.WordLevel({"a": 0, "u": 1}, unk_token="u"))
    t.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=t)(["a a", "a"], return_tensors="pt")


@expects("sample/worker-collation", "num_workers=0", "masks")
def worker_dataset():
    class Samples(Dataset):
        def __init__(self):
            self.masks = [torch.zeros(n) for n in (2, 2, 3, 2)]

        def __len__(self):
            return 4

        def __getitem__(self, i):
            return self.masks[i]

    in_a_worker(Samples(), batch_size=4)


@expects("sample/uncollatable", "image", "copy()", entry=1, key=("view", "image"))
def flipped_array_in_one_sample():
    rows = [{"view": {"image": np.ones((2, 2))[::step]}} for step in (1, -1, 1)]
    next(iter(DataLoader(rows, batch_size=3)))
