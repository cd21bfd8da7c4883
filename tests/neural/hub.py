"""Tiny Hugging Face models, built from configs, and data in the forms that their users have."""

import datasets
import peft
import tokenizers
import torch
import transformers
from torch.utils.data import DataLoader

from taskscope.neural.training.context import seeded

VOCABULARY, PAD = 30, 29


def bert(labels=2, **options):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        intermediate_size=8,
        max_position_embeddings=16,
        num_labels=labels,
        initializer_range=0.3,
        pad_token_id=PAD,
        **sizes,
        **options,
    )
    with seeded(0):
        return transformers.BertForSequenceClassification(config).eval()


def gpt(kind=transformers.GPT2LMHeadModel, width=8):
    sizes = {"n_embd": width, "n_layer": 1, "n_head": 2, "n_positions": 16}
    tokens = {"pad_token_id": PAD, "bos_token_id": PAD, "eos_token_id": PAD}
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, initializer_range=0.3, **sizes, **tokens
    )
    with seeded(0):
        return kind(config).eval()


def encoder_decoder(family):
    if family == "t5":
        sizes = {"d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
        config = transformers.T5Config(vocab_size=VOCABULARY, d_model=8, **sizes)
    else:
        sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
        sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
        sizes |= {"max_position_embeddings": 16, "init_std": 0.3}
        config = transformers.BartConfig(vocab_size=VOCABULARY, d_model=8, **sizes)
    with seeded(0):
        return transformers.AutoModelForSeq2SeqLM.from_config(config).eval()


def tokenizer():
    """The words are the numbers from 0, and the last one ends a text."""
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({str(k): k for k in range(VOCABULARY)})
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    template = (
        "{% for m in messages %}{{ 27 if m.role == 'user' else 28 }} {{ m.content }} {% endfor %}"
        "{% if add_generation_prompt %}28{% endif %}"
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token=str(PAD), chat_template=template
    )


def lora(width=8):
    config = peft.LoraConfig(
        r=1, target_modules=["c_attn"], fan_in_fan_out=True, task_type="CAUSAL_LM"
    )
    with seeded(0):
        return peft.get_peft_model(gpt(width=width), config)


def sentences(rows=24, seed=0):
    """Each class draws on its own half of the vocabulary."""
    with seeded(seed):
        lengths = torch.randint(4, 10, (rows,)).tolist()
        return [
            {"input_ids": (torch.randint(1, 14, (n,)) + 14 * (k % 2)).tolist(), "label": k % 2}
            for k, n in enumerate(lengths)
        ]


def collator(examples, side="right"):
    ids = [torch.tensor(one["input_ids"]) for one in examples]
    ids = torch.nn.utils.rnn.pad_sequence(ids, True, PAD, side)
    batch = {"input_ids": ids, "attention_mask": (ids != PAD).long()}
    if "label" in examples[0]:
        batch["labels"] = torch.tensor([one["label"] for one in examples])
    return transformers.BatchEncoding(batch)


def language_collator(examples):
    """The first two tokens are a prompt, which is not scored."""
    batch = collator(examples)
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    batch["labels"][:, :2] = -100
    return batch


def loader(rows=24, seed=0, collate=collator, **options):
    return DataLoader(sentences(rows, seed), 8, collate_fn=collate, **options)


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, examples):
        self.examples, self.read = examples, 0

    def __iter__(self):
        for example in self.examples:
            self.read += 1
            yield example


def _triples():
    return DataLoader(torch.utils.data.TensorDataset(*collator(sentences()).values()), 8)


FORMS = {
    "collator": loader,
    "ready-made batches": lambda: DataLoader(list(loader()), batch_size=None),
    "list of batches": lambda: list(loader()),
    "hub dataset": lambda: datasets.Dataset.from_list(
        [one | {"text": "words"} for one in sentences()]
    ),
    "hub stream": lambda: datasets.Dataset.from_list(sentences()).to_iterable_dataset(),
    "encoding": lambda: collator(sentences()),
    "ids, mask, labels": _triples,
}
