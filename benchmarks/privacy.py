"""What our own files give away, and what withholding it costs.

    python -m benchmarks.privacy reveal [SEEDS]    planted values, labels recovered, members told
    python -m benchmarks.privacy cost FOLDER       the loss on real tables

The ordinary saved model is no file to hand on. It is listed to show that each attempt can succeed.
"""

import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

import taskscope as ts
from benchmarks.few_labels import cases, show
from benchmarks.yardstick.score import unseen_loss
from taskscope.data.encoding.ngrams import count_ngrams
from taskscope.data.encoding.opening import encode_new
from taskscope.engine import basis
from taskscope.engine.rows import dense
from taskscope.engine.terms import Linear

WORDS = np.array([a + b + c for a in "bdfgklmnprst" for b in "aeiou" for c in ("lo", "ra", "nt")])
TEXTS = ("Jane Roe", "Dr Rare", "zyxwv")
NUMBERS = (765432.19, 4321.987)


def narrow(rows, rng):
    X = rng.normal(size=(rows, 6))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + (X[:, 2] > 0) * X[:, 3] + 0.7 * rng.normal(size=rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def wide(rows, rng):
    shared = rng.normal(size=(rows, 3)) @ np.random.default_rng(0).normal(size=(3, 200))
    X = rng.normal(size=(rows, 200)) + shared
    return pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + rng.normal(size=rows))


def text(rows, rng):
    chances = 1 / np.arange(3, 3 + len(WORDS))
    drawn = rng.choice(len(WORDS), (rows, 12), p=chances / chances.sum())
    y = np.where(drawn < 10, (-1.0) ** drawn, 0).sum(axis=1) / 2 + rng.normal(size=rows)
    notes = [" ".join(WORDS[own]) for own in drawn]
    return pd.DataFrame({"note": notes, "x0": rng.normal(size=rows), "y": y})


TABLES = {
    "narrow, 60 rows": (narrow, 60),
    "narrow, 400 rows": (narrow, 400),
    "wide, 60 rows": (wide, 60),
    "text, 150 rows": (text, 150),
}


def write(file, rows, other, folder):
    """The path of that sort of file, with `rows` as the target or, if it says so, as the source;
    and the ordinary model of the same rows."""
    if file == "summary":
        path = ts.summarize(rows, label="y").save(folder / "site.summary")
        return path, ts.advise(rows, label="y").model
    target, source = (other, rows) if file == "shareable, source" else (rows, other)
    advice = ts.advise(target, {"s": source}, label="y")
    return advice.save(folder, shareable=file != "ordinary"), advice.model


def opened(path):
    return ts.load_summary(path)._model if path.is_file() else ts.load_model(path)


def plant(rows):
    """A word among numbers, a level and a word of one row, a wild label and a wild number."""
    rows = rows.assign(ward=np.resize(["east", "west"], len(rows)), dose=rows["x0"].round(2) ** 2)
    rows = rows.astype({"dose": object})
    rows.loc[1, "dose"], rows.loc[2, "ward"] = "refused (Jane Roe)", "Dr Rare"
    rows.loc[3, "y"], rows.loc[4, "x0"] = NUMBERS
    if "note" in rows:
        rows.loc[5:7, "note"] += " zyxwv"
    return rows


def planted_found(path):
    """The planted values that any file holds: as text, as a number, or as a word's hash."""
    texts, numbers = b"", [np.zeros(0)]
    for file in [path] if path.is_file() else Path(path).iterdir():
        if file.suffix in (".html", ".json"):
            texts += file.read_bytes()
            continue
        with np.load(file) as arrays:
            texts += b"".join(a.tobytes() for a in arrays.values() if a.dtype == np.uint8)
            numbers += [a.ravel() for a in arrays.values()]
    found = {one for one in (*TEXTS, *NUMBERS) if str(one).lower().encode() in texts.lower()}
    found |= {one for one in NUMBERS if np.isclose(np.concatenate(numbers), one, 1e-6).any()}
    word = count_ngrams([TEXTS[-1]]).indices.min()
    return found | {
        TEXTS[-1] for one in opened(path)._encoder.ngrams.values() if word in one.buckets
    }


def membership(model, members, others):
    """The AUC of telling the rows that were fitted from others, by their errors."""
    errors = [np.abs(model.predict(rows) - rows["y"]) for rows in (members, others)]
    return roc_auc_score(np.repeat([0, 1], list(map(len, errors))), np.concatenate(errors))


def recovered(model, table):
    """The mean squared error of labels that are rebuilt by someone who has the model, all features,
    and the other half of the labels. They use each term's values, and for slopes w the a with
    X'a = w, which in ridge regression is the residuals."""
    rows, clues = model._scaler.transform(encode_new(model._encoder, table)), []
    for term in model._predictor.functions[0][1].terms:
        clues.append(term.predict(rows))
        if isinstance(term, Linear):
            X = dense(rows.view(term.view))
            clues.append(np.linalg.lstsq((X - X.mean(axis=0)).T, term.weights, rcond=1e-8)[0])
    predicted, y = model.predict(table), table["y"].to_numpy()
    clues, half = scale(np.column_stack([predicted, *clues])), np.arange(len(y)) % 2 == 0
    for known in (half, ~half):
        fit = RidgeCV(np.logspace(-6, 4, 11)).fit(clues[known], (y - predicted)[known])
        yield np.mean((y - predicted - fit.predict(clues))[~known] ** 2)


def solved(model, table):
    """The same for someone who has all other labels. Least squares leaves residuals that are
    orthogonal to its features, and they trust those equations as far as serves them best."""
    rows, parts = model._scaler.transform(encode_new(model._encoder, table)), [np.ones(len(table))]
    for term in model._predictor.functions[0][1].terms:
        linear = isinstance(term, Linear)
        parts.append(
            dense(rows.view(term.view))[:, term.weights[:, 0] != 0]
            if linear
            else term.predict(rows)
        )
    X, errors = np.column_stack(parts), table["y"].to_numpy() - model.predict(table)
    hat = X @ np.linalg.pinv(X, 1e-8)
    others = hat @ errors - hat.diagonal() * errors
    doubts = np.logspace(-3, 2, 11)[:, None]
    return np.mean((errors + others / (hat.diagonal() + doubts)) ** 2, axis=1)


def attempt(file, table, seed, folder):
    """Two samples each give a file. Either sample is then tried on its own file, and on two models
    that predict it from other rows: the other file, and the other ordinary model. The labels' error
    is the first over either of those."""
    (make, count), rng = TABLES[table], np.random.default_rng(seed)
    samples, other = (
        [make(count, rng) for _ in range(2)],
        make(60 if "source" in file else 150, rng),
    )
    written = (write(file, rows, other, folder) for rows in samples)
    models, full = zip(*[(opened(path), model) for path, model in written], strict=True)
    own, crossed, best = (
        np.sqrt(np.mean([list(recovered(*pair)) for pair in zip(some, samples, strict=True)]))
        for some in (models, models[::-1], full[::-1])
    )
    told = [membership(*each) for each in zip(models, samples, samples[::-1], strict=True)]
    last = np.sqrt(np.mean(list(map(solved, models, samples)), axis=0).min())
    errors = {"label error": own / crossed, "over ordinary": own / best, "last": last / crossed}
    return {"membership": np.mean(told), **errors}


def reveal(seeds=6):
    found = []
    for table, (make, count) in TABLES.items():
        for file in ("ordinary", "summary", "shareable, target", "shareable, source"):
            with tempfile.TemporaryDirectory() as name:
                rng, folder = np.random.default_rng(0), Path(name)
                path, _ = write(file, plant(make(count, rng)), plant(make(60, rng)), folder)
                planted = len(planted_found(path))
                figures = pd.DataFrame([attempt(file, table, k, folder) for k in range(int(seeds))])
            means = {key: f"{one.mean():.2f} ± {one.sem():.2f}" for key, one in figures.items()}
            found.append({"table": table, "file": file, "planted": planted, **means})
            found[-1]["highest membership"] = figures["membership"].max()
    print(pd.DataFrame(found).round(2).to_string(index=False))


def cost(folder):
    """Each target of each table, with 100 labels and up to 4 sources."""
    found = []
    for case in cases(folder):
        options = {
            "label": "label",
            "kind": "regression" if case.kind == "regression" else "classification",
        }
        tables = {name: part.drop(columns="task") for name, part in case.train.groupby("task")}
        target, summaries = tables.pop(case.target), {}
        for name, table in tables.items():
            try:
                summaries |= {name: ts.summarize(table, **options)} if len(summaries) < 4 else {}
            except ts.InputError as error:
                print(case.problem, error)
        if not summaries:
            continue
        tables = {name: tables[name] for name in summaries}
        advice = ts.advise(target, tables, **options)
        models = {"rows": advice.model, "summaries": ts.advise(target, summaries, **options).model}
        with tempfile.TemporaryDirectory() as name:
            models["shareable"] = ts.load_model(advice.save(name, shareable=True))
        with mock.patch.object(basis, "_centers", lambda points, *_, **__: points):
            models["every row a center"] = ts.advise(target, tables, **options).model
        losses = {arm: unseen_loss(case, model) for arm, model in models.items()}
        found.append({"table": case.problem, **losses})
    show(found, "rows")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"reveal": reveal, "cost": cost}[sys.argv[1]](*sys.argv[2:])
