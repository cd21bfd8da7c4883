"""How the files in tests/fixtures were made.

`python -m tests.formats.recipes` writes those that are missing. One that exists stands for a
release's output, and is never made again.
"""

import contextlib
import io
import json
import os
import pickle
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from torch import nn

import taskscope as ts
from taskscope.cli.app import main
from taskscope.data.encoding.pretrained import EmbeddingCache
from taskscope.neural.training.loop import train

FIXTURES = Path(__file__).parents[1] / "fixtures"
VECTORS = {b"first": [1.5, -2.0, 0.25], b"second": [0.0, 3.0, 8.0]}
RUN = [[[0.5, 0.5], [0.5, 0.5], [0.5, 0.5]], [[0.75, 0.25], [0.125, 0.875], [1.0, 0.0]]]
# No random numbers, whose streams a library may change.
X = torch.sin(torch.arange(600.0) ** 2).reshape(200, 3)
Y = (X[:, 0] > X[:, 1]).long()

_SGD = "theory sgd --steps 3 --paths 64 --replicates 2"
COMMANDS = {
    "advice": "advise visits.csv --task site --target bern --label outcome --forecast",
    "survey": "survey visits.csv --task site --label dose",
    "audit": "audit visits.csv --label urgent --scores dose --by site --threshold 0",
    "map": f"map {shlex.quote(str(FIXTURES / 'recording-1'))}",
    "spectrum": "spectrum visits.csv --label outcome --hidden 2",
    "certificate": "certify visits.csv --label outcome --hidden 2 --steps 4 --draws 500",
    "sgd-curve": f"{_SGD} --ridge 0.1 --kernels --dimension 10 --runs 2",
    "sgd-sweep": f"{_SGD} --vary lr=0.1,0.2",
    "sgd-transfer": f"{_SGD} --samples-per-feature 1 2 --relatedness 0.5 --best",
    "sharing": "theory sharing --features 5 --rows 20 40 --runs 2",
    "prior": "theory prior --tosses 2",
    "teacher": "theory teacher --classes 2 --features 4 --rows 20 40 --runs 2",
    "advice-survival": "advise visits.csv --task site --target bern --label cost --event urgent",
    "advice-numbers": "advise visits.csv --task site --target bern --label dose",
    "advice-unlabeled": "advise new.csv old.csv older.csv --label dose --unlabeled",
    "choice": "choose new.csv old.csv --label dose --unlabeled --count 5",
    "plan": "explore plots.csv --earlier before --depot 0 0 --budget 12 --reading-cost 1",
    "estimate": "estimate visits.csv --task site --target bern --label dose --effect urgent",
    "ising": "theory ising ring.txt --spins 3 --calls 20",
}


def visits():
    """Three sites with a column of each plain form: amounts, yes/no, dates and categories."""
    rng = np.random.default_rng(0)
    rows = 180
    dose, ward = rng.normal(size=rows).round(2), rng.choice(["east", "west", None], rows)
    risk = dose + (ward == "east") + rng.normal(scale=0.5, size=rows)
    days = pd.to_timedelta(rng.integers(365, size=rows), unit="D")
    return pd.DataFrame(
        {
            "site": np.repeat(["bern", "leeds", "york"], [40, 90, 50]),
            "dose": dose,
            "cost": np.where(rng.random(rows) < 0.2, np.nan, rng.lognormal(0, 2, rows).round(2)),
            "urgent": np.where(risk + rng.normal(size=rows) > 0, "yes", "no"),
            "day": (pd.Timestamp("2024-01-01") + days).strftime("%d/%m/%Y"),
            "ward": ward,
            "outcome": np.array(["well", "ill", "worse"])[np.digitize(risk, [0, 1])],
        }
    )


def result_text(name):
    """What the command of that name prints with --json."""
    printed = io.StringIO()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table = visits()
        table.to_csv("visits.csv", index=False)
        table[:40].drop(columns="dose").to_csv("new.csv", index=False)
        table[40:130].to_csv("old.csv", index=False)
        table[130:].to_csv("older.csv", index=False)
        plots = pd.DataFrame(list(np.ndindex(5, 5)), columns=["x", "y"])
        plots.assign(before=table["dose"]).to_csv("plots.csv", index=False)
        Path("ring.txt").write_text("5 5\n1 2 1\n2 3 1\n3 4 1\n4 5 1\n5 1 1\n")
        with contextlib.redirect_stdout(printed):
            main([*shlex.split(COMMANDS[name]), "--json"])
    return printed.getvalue()


def network():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    nn.utils.vector_to_parameters(torch.cos(torch.arange(26.0) ** 2), model.parameters())
    return model


def frozen_network():
    """Its first layer is over a megabyte and frozen, so files leave it out."""
    model = nn.Sequential(nn.Embedding(2**18, 2).requires_grad_(False), *network())
    model[0].weight.copy_(torch.arange(2.0**19).view(-1, 2) / 2**19)
    model[0].forward = lambda inputs: inputs
    return model


def few_shot():
    return ts.neural.fit_few_shot((X, Y), model=frozen_network(), method="initial")


def trained(epochs, checkpoint=None):
    model = network()
    options = {"lr": 0.1, "batch_size": len(X), "validation": (X, Y), "checkpoint": checkpoint}
    return model, train(model, (X, Y), epochs=epochs, **options)


def save_advice(folder):
    table = visits()
    advice = ts.advise(table, task="site", target="bern", label="outcome")
    advice.save(folder)
    rows = table[::15].drop(columns=["site", "outcome"])
    rows.to_csv(folder / "rows.csv", index=False)
    main(["predict", str(folder), str(folder / "rows.csv"), "--out", str(folder / "expected.csv")])


def stores():
    """Sites large enough for every part of a model: trees, a reversed source, a bent target."""
    rng = np.random.default_rng(1)
    site = np.repeat(["bern", "leeds", "york", "oslo"], [90, 330, 80, 80])
    x, region = rng.normal(size=(len(site), 3)).round(2), rng.integers(70, size=len(site))
    bend = np.where(site == "bern", 1.5 * (x[:, 2] > 0.5), 0)
    sales = x[:, 0] + np.abs(x[:, 1]) + bend + np.sin(region) / 2 + rng.normal(0, 0.4, len(site))
    sales = np.where(site == "oslo", 2 - sales, sales)
    return pd.DataFrame(
        {
            "site": site,
            "a": x[:, 0],
            "b": np.where(rng.random(len(site)) < 0.1, np.nan, x[:, 1]),
            "c": np.exp(x[:, 2]).round(2),
            "region": [f"r{k}" for k in region],
            "note": [f"order {k} came {'late' if s > 1 else 'early'}" for k, s in enumerate(sales)],
            "sales": sales.round(2),
            "busy": np.where(sales > 1, "yes", "no"),
        }
    )


def _save_with_predictions(folder, label, save, **options):
    table = stores().drop(columns={"sales": "busy", "busy": "sales"}[label])
    advice = ts.advise(table, task="site", target="bern", label=label, **options)
    folder.mkdir()
    save(advice, folder)
    rows, model = table[::29].drop(columns=["site", label]), advice.model
    expected = model.predict(rows) if label == "sales" else model.predict_proba(rows)[:, 1]
    rows.assign(expected=expected).to_csv(folder / "rows.csv", index=False)


def save_model(folder, label):
    def save(advice, folder):
        advice.save(folder)
        for name in ("advice.json", "report.html"):
            (folder / name).unlink()

    _save_with_predictions(folder, label, save, ignore="note")


def save_pickle(folder, label):
    def save(advice, folder):
        (folder / "model.pickle").write_bytes(pickle.dumps(advice.model))

    learner = Ridge() if label == "sales" else LogisticRegression()
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["a", "c"])), learner)
    _save_with_predictions(folder, label, save, estimator=pipeline)


def save_transfer_classifier(folder):
    table = stores().query("site in ['bern', 'york']")[::3]
    X = table[["a", "b", "c"]]
    fitted = ts.TransferClassifier("bern", random_state=0).fit(X, table["busy"], table["site"])
    folder.mkdir()
    (folder / "model.pickle").write_bytes(pickle.dumps(fitted))
    rows = X[::7]
    rows.assign(expected=fitted.predict_proba(rows)[:, 1]).to_csv(folder / "rows.csv", index=False)


OUTCOMES = {
    "numbers": {"label": "sales"},
    "two-classes": {"label": "busy"},
    "classes": {"label": "size"},
    "ordinal": {"label": "size", "kind": "ordinal", "order": ["small", "middle", "large"]},
    "count": {"label": "orders", "kind": "count", "exposure": "days"},
    "gamma": {"label": "days", "kind": "positive"},
    "tweedie": {"label": "orders", "kind": "positive"},
    "survival": {"label": "days", "event": "busy"},
}


def outcomes(options):
    """The stores with the label that `options` name, and none of the others."""
    table = stores().drop(columns="note")
    table["size"] = pd.cut(table["sales"], [-9, 0.5, 1.5, 9], labels=["small", "middle", "large"])
    table["size"] = table["size"].astype(str)
    table["days"] = np.exp(1 + table["sales"] / 3).round(2)
    table["orders"] = np.random.default_rng(2).poisson(table["days"] * np.exp(table["a"] / 2) / 4)
    unused = {"sales", "busy", "size", "days", "orders"} - set(map(str, options.values()))
    return table.drop(columns=sorted(unused))


def answers(model, rows):
    """All that a model can say of these rows."""
    found = {"predict": model.predict(rows)}
    if hasattr(model, "classes_"):
        found["predict_proba"] = model.predict_proba(rows)
    if model.kind == "survival":
        found["predict_survival"] = model.predict_survival(rows, [2, 5])
    if model.kind != "classification":
        found["predict_interval"] = model.predict_interval(rows)
    return {name: values.tolist() for name, values in found.items()}


def save_outcome(folder):
    """Numbers get every part: trees, a summary as a source, and levels with effects."""
    name = folder.name.removeprefix("model-2-")
    options = OUTCOMES[name]
    table = outcomes(options)
    sites = {site: own.drop(columns="site") for site, own in table.groupby("site")}
    target, sources = sites["bern"][:40], {"york": sites["york"]}
    if name == "numbers":
        target = sites["bern"]
        sources = {"leeds": sites["leeds"], "york": ts.summarize(sites["york"], **options)}
    advice = ts.advise(target, sources, **options)
    advice.save(folder)
    for unwanted in ("advice.json", "report.html"):
        (folder / unwanted).unlink()
    rows = sites["bern"][:6].drop(columns=options["label"])
    rows.to_csv(folder / "rows.csv", index=False)
    expected = {"answers": answers(advice.model, rows), "provenance": advice.provenance}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def save_summary(folder):
    table = outcomes(OUTCOMES["numbers"]).query("site == 'leeds'").drop(columns="site")
    summary = ts.summarize(table, label="sales")
    folder.mkdir()
    summary.save(folder / "leeds.summary")
    rows = table[:6].drop(columns="sales")
    rows.assign(expected=summary._model.predict(rows)).to_csv(folder / "rows.csv", index=False)


def save_format_3(folder):
    """A summary, and a model with it among its sources, as it is kept and as it is shared."""
    table = outcomes(OUTCOMES["numbers"]).drop(columns="region")
    sites = {site: own.drop(columns="site") for site, own in table.groupby("site")}
    folder.mkdir()
    summary = ts.summarize(sites["leeds"], label="sales")
    summary.save(folder / "leeds.summary")
    advice = ts.advise(
        sites["bern"][:30], {"york": sites["york"][:30], "leeds": summary}, label="sales"
    )
    rows, expected = sites["bern"][-6:].drop(columns="sales"), {}
    for name in ("model", "shareable"):
        with tempfile.TemporaryDirectory() as scratch:
            saved = advice.save(scratch, shareable=name == "shareable") / "model.npz"
            (folder / f"{name}.npz").write_bytes(saved.read_bytes())
        expected[name] = answers(ts.load_model(folder / f"{name}.npz"), rows)
    expected["mean"] = advice.model.predict_interval(rows, of="mean").tolist()
    expected["summary"] = summary._model.predict(rows).tolist()
    rows.to_csv(folder / "rows.csv", index=False)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def save_subgroups(folder):
    x, z, noise = np.sin(np.arange(180.0) ** 2).reshape(3, 60).round(2)
    rows = pd.DataFrame({"site": ["a", "b"] * 30, "x": x, "z": z, "y": x + z + noise / 4})
    harmonizer = ts.subgroups.Harmonizer("site", features=["x", "z"]).fit(rows)
    audit = ts.subgroups.audit(rows["y"] > 0, (x + z + 2) / 4, rows["site"])
    folder.mkdir()
    (folder / "objects.pickle").write_bytes(pickle.dumps((harmonizer, audit)))
    rows = rows.assign(expected=harmonizer.transform(rows)["x"])
    rows.to_csv(folder / "rows.csv", index=False)


def save_recording(folder):
    recorder = ts.Recorder(folder, np.arange(6.0).reshape(3, 2), [0, 1, 0])
    for step, probabilities in zip((0, 10), RUN, strict=True):
        recorder.record(np.array(probabilities), step=step)


def save_certificate(folder):
    options = {"method": "initial_fisher", "standardize": True, "steps": 40, "draws": 2000}
    certificate = ts.neural.certify(network(), (X, Y), initial=network, independent=True, **options)
    certificate.save(folder / "certificate.safetensors")
    logits = certificate.mean_network()(X[:5]).tolist()
    expected = {"figures": certificate.to_dict(), "logits": logits}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def save_cache(folder):
    os.environ["TASKSCOPE_CACHE"] = str(folder)
    EmbeddingCache("an encoder").put({key: np.array(vector) for key, vector in VECTORS.items()})


def save_result(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(json.loads(result_text(path.stem))) + "\n")


if __name__ == "__main__":
    unstored = [name for name in COMMANDS if not any(FIXTURES.glob(f"**/results*/{name}.json"))]
    recipes = {
        "advice-1": save_advice,
        "model-1-trees": lambda path: save_model(path, "sales"),
        "model-1-two-classes": lambda path: save_model(path, "busy"),
        "estimator-1-numbers": lambda path: save_pickle(path, "sales"),
        "estimator-1-classes": lambda path: save_pickle(path, "busy"),
        **{f"model-2-{name}": save_outcome for name in OUTCOMES},
        "summary-1": save_summary,
        "model-3-summary-2": save_format_3,
        "transfer-classifier-1": save_transfer_classifier,
        "subgroups-1": save_subgroups,
        "recording-1": save_recording,
        "certificate-1-network": save_certificate,
        "checkpoint-1.safetensors": lambda path: trained(2, path),
        "few-shot-2.safetensors": lambda path: few_shot().save(path),
        "cache-1": save_cache,
        **{f"results-3/{name}.json": save_result for name in unstored},
    }
    for name, save in recipes.items():
        if not (FIXTURES / name).exists():
            save(FIXTURES / name)
