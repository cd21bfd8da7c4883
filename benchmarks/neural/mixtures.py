"""The advised mixture against fixed ones.

A language model (distilgpt2 with LoRA) and a classifier (all-MiniLM-L6-v2) are fine-tuned on a
small target and three corpora, of which one is spoiled. To fit a CPU, the frozen lower layers
are run once and their states kept, and the language model predicts only the tokens that occur.
"""

import functools
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import torch
import transformers
from torch import nn

from benchmarks.neural.protocol import RESULTS
from taskscope.neural.advising import advise_mixture
from taskscope.neural.mixtures.runs import MixtureRuns
from taskscope.neural.training.losses import Scorer
from taskscope.neural.training.optimizers import Training
from taskscope.neural.training.reading import as_rows

LANGUAGE_MODEL, ENCODER = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"
TOKENS, CORPUS_ROWS, TEST_ROWS = 24, 900, 600
# The target, the sound sources, and the corpus that is spoiled.
LANGUAGE_CASES = [("imdb", ["MR", "TREC"], "SST")]
CLASSIFIER_CASES = [
    ("yelp", ["amazon", "MPQA"], "MR"),
    ("MR", ["imdb", "MPQA"], "CR"),
    ("amazon", ["CR", "MR"], "yelp"),
    ("imdb", ["MR", "yelp"], "SST"),
    ("SST", ["imdb", "CR"], "MPQA"),
    ("CR", ["amazon", "SST"], "imdb"),
    ("MPQA", ["yelp", "MR"], "amazon"),
]


@functools.cache
def corpora(folder):
    names = ("sentences.csv.gz", "reviews.csv.gz")
    table = pd.concat(
        pd.read_csv(Path(folder) / n, dtype=str, keep_default_na=False) for n in names
    )
    table["label"] = table["label"].isin(["positive", "1"]).astype(int)
    shuffled = table.sample(frac=1, random_state=0)
    return {name: rows[:CORPUS_ROWS] for name, rows in shuffled.groupby("task")}


def frames(tables, case, target_rows, source_rows):
    target, sound, spoiled = case
    return {
        "target": tables[target][:target_rows],
        **{name: tables[name][:source_rows] for name in sound},
        "spoiled": tables[spoiled][:source_rows],
        "test": tables[target][-TEST_ROWS:],
    }


@torch.no_grad()
def states(lower, ids):
    """For each list of tokens, what the frozen lower layers make of it."""
    found, order = {}, np.argsort(list(map(len, ids)))
    for rows in np.array_split(order, len(ids) // 32):
        padded = nn.utils.rnn.pad_sequence([torch.tensor(ids[k]) for k in rows], batch_first=True)
        mask = torch.arange(padded.shape[1]) < torch.tensor([[len(ids[k])] for k in rows])
        hidden = lower(padded, attention_mask=mask.long()).last_hidden_state.float()
        found |= {k: own[: len(ids[k])] for k, own in zip(rows, hidden, strict=True)}
    return [found[k] for k in range(len(ids))]


def examples(hidden, labels):
    return [
        {"inputs_embeds": own, "attention_mask": [1] * len(own), "labels": label}
        for own, label in zip(hidden, labels, strict=True)
    ]


def language_case(folder, case):
    """LoRA on the last two blocks. The spoiled corpus has the words of each sentence shuffled."""
    parts, rng = frames(corpora(folder), case, 160, 600), np.random.default_rng(0)
    texts = {name: list(part["text"].str.lower()) for name, part in parts.items()}
    texts["spoiled"] = [" ".join(rng.permutation(text.split())) for text in texts["spoiled"]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(LANGUAGE_MODEL)
    ids = {
        name: [[tokenizer.bos_token_id, *one[: TOKENS - 1]] for one in tokenizer(own)["input_ids"]]
        for name, own in texts.items()
    }
    used = np.unique([token for own in ids.values() for one in own for token in one])
    load = functools.partial(transformers.AutoModelForCausalLM.from_pretrained, LANGUAGE_MODEL)
    lower, upper = load().transformer, load(use_cache=False)
    lower.h, lower.ln_f = lower.h[:4], nn.Identity()
    upper.transformer.h, upper.transformer.drop = upper.transformer.h[4:], nn.Identity()
    upper.transformer.wpe.weight.data = torch.zeros_like(upper.transformer.wpe.weight)
    upper.lm_head.weight = nn.Parameter(upper.lm_head.weight.detach()[used])
    upper.config.vocab_size = len(used)
    data = {
        name: examples(states(lower, own), [[-100, *used.searchsorted(one[1:])] for one in own])
        for name, own in ids.items()
    }
    adapter = peft.LoraConfig(
        r=8,
        lora_alpha=32,
        target_modules=["c_attn", "c_fc"],
        fan_in_fan_out=True,
        task_type="CAUSAL_LM",
    )
    torch.manual_seed(0)
    return data, peft.get_peft_model(upper, adapter), {"steps": 48, "batch_size": 8}


class LastLayer(nn.Module):
    """The encoder's last layer, the mean over tokens, and a new head."""

    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer, nn.Linear(384, 2)

    def forward(self, inputs_embeds, attention_mask):
        hidden = self.layer(inputs_embeds, attention_mask[:, None, None].bool())
        shares = attention_mask / attention_mask.sum(dim=1, keepdim=True)
        return self.head((hidden * shares[..., None]).sum(dim=1))


@functools.cache
def encoder():
    """The tokenizer, the frozen lower layers, and the last one."""
    lower = transformers.AutoModel.from_pretrained(ENCODER)
    last, lower.encoder.layer = lower.encoder.layer[-1], lower.encoder.layer[:-1]
    return transformers.AutoTokenizer.from_pretrained(ENCODER), lower, last


@functools.cache
def encoded(folder, corpus):
    tokenizer, lower, _ = encoder()
    texts = list(corpora(folder)[corpus]["text"])
    ids = tokenizer(texts, truncation=True, max_length=TOKENS)["input_ids"]
    return corpora(folder)[corpus].assign(states=list(map(np.asarray, states(lower, ids))))


def classifier_parts(folder, case):
    """States and labels by task. The spoiled corpus has its labels shuffled."""
    tables = {name: encoded(folder, name) for name in (case[0], *case[1], case[2])}
    for name, part in frames(tables, case, 300, 900).items():
        labels = (
            part["label"].sample(frac=1, random_state=1) if name == "spoiled" else part["label"]
        )
        yield name, list(part["states"]), labels.tolist()


def last_layer_case(folder, case):
    data = {name: examples(*both) for name, *both in classifier_parts(folder, case)}
    torch.manual_seed(0)
    return data, LastLayer(encoder()[2]), {"steps": 64, "batch_size": 16}


def head_case(folder, case):
    """A linear head on the standardized mean of the frozen states, which is cheap to repeat."""
    parts = {n: (np.stack([h.mean(0) for h in X]), y) for n, X, y in classifier_parts(folder, case)}
    known = np.concatenate([X for name, (X, _) in parts.items() if name != "test"])
    data = {n: ((X - known.mean(0)) / known.std(0), np.array(y)) for n, (X, y) in parts.items()}
    torch.manual_seed(0)
    return data, nn.Linear(384, 2), {"steps": 64, "batch_size": 32, "lr": 0.006}


def measure(data, model, settings, checkpoint):
    """Test losses. Each mixture is trained on all target rows, and stopped at its best step."""
    test = data.pop("test")
    runs = MixtureRuns(data, model, Training(checkpoint=checkpoint, **settings))
    options = {"confidence": 0.95, "margin": 0.01, "seed": 0, "label": "label"}
    advice = advise_mixture(runs, runs.default_budget(), **options)
    fixed = {
        "alone": np.eye(len(data))[0],
        "uniform": np.full(len(data), 1 / len(data)),
        "proportional": runs.sizes / runs.sizes.sum(),
    }
    stops = {n: int(runs.stops[runs.losses(m).choosing.sum(1).argmin()]) for n, m in fixed.items()}
    models = {name: runs.final(fixed[name], stops[name], None)["model"] for name in fixed}
    models["advised"] = advice.model
    batches = list(as_rows(test, "test").batches())
    score = Scorer(model, batches[0])
    scores = {name: score(one.module, batches) for name, one in models.items()}
    return {
        "losses": {name: one.mean for name, one in scores.items()},
        "errors": {name: one.error_against(scores["advised"]) for name, one in scores.items()},
        "steps": stops | {"advised": advice.steps},
        "mixture": advice.mixture.round(2).to_dict(),
        "claimed gain": advice.gain,
    }


def main(folder):
    transformers.logging.set_verbosity_error()
    RESULTS.mkdir(parents=True, exist_ok=True)
    for make, cases in (
        (head_case, CLASSIFIER_CASES),
        (language_case, LANGUAGE_CASES),
        (last_layer_case, CLASSIFIER_CASES[:1]),
    ):
        for case in cases:
            kept, start = RESULTS / f"mixture-{make.__name__}-{case[0]}.json", time.process_time()
            if not kept.exists():
                found = measure(*make(folder, case), kept.with_suffix(".safetensors"))
                kept.write_text(json.dumps(found | {"seconds": round(time.process_time() - start)}))
            print(make.__name__, case, kept.read_text(), flush=True)
