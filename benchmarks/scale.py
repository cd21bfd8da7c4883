"""Time and memory of `advise` as rows, sources, columns and the target grow.

python -m benchmarks.scale [million] [slow] [growth] [shapes] [classes] [groups] [start]
                           [predict] [stream]

Each measurement has a process of its own. Memory is the rise of its peak over what it held with
the input built and the libraries imported. `stream` writes 4 GB to a temporary folder.
"""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import taskscope as ts
from benchmarks.tables import show


def task_rows(name, rows, width, rng, sound=True):
    """A rule that is partly curved. Unsound sources follow another."""
    X = rng.standard_normal((rows, width), dtype=np.float32)
    slopes = np.random.default_rng(0).normal(size=width) / np.arange(1, width + 1)
    slopes = slopes + 0.1 * rng.normal(size=width) / width**0.5 if sound else slopes[::-1]
    y = X @ slopes + np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + rng.normal(size=rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=y, site=name)


def table(rows, sources, width=50, target_rows=100):
    rng = np.random.default_rng(1)
    parts = [task_rows("target", target_rows, width, rng)]
    parts += [task_rows(f"s{k}", rows // sources, width, rng, k % 4 < 3) for k in range(sources)]
    return pd.concat(parts, ignore_index=True)


def unseen_error(predict, width=50):
    new = task_rows("target", 5000, width, np.random.default_rng(2))
    return float(((predict(new.drop(columns=["y", "site"])) - new["y"]) ** 2).mean())


def advise(data):
    return ts.advise(data, label="y", task="site", target="target")


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(work, *arguments):
    advise(table(300, 2, 5))  # imports are no part of the cost
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    held, start, cpu = megabytes("VmRSS"), time.perf_counter(), time.process_time()
    result = work(*arguments)
    cost = {"seconds": time.perf_counter() - start, "CPU seconds": time.process_time() - cpu}
    return result, cost | {"MB": megabytes("VmHWM") - held, "MB in all": megabytes("VmHWM")}


def on_frame(*shape):
    advice, cost = measure(advise, data := table(*shape))
    return cost | {"error": unseen_error(advice.model.predict, data.shape[1] - 2)}


def lightgbm_on_frame(*shape):
    import lightgbm

    data = table(*shape)
    X = data.drop(columns=["y", "site"])
    model, cost = measure(lightgbm.LGBMRegressor(verbose=-1).fit, X, data["y"])
    return cost | {"error": unseen_error(model.predict)}


def on_files(folder):
    advice, cost = measure(advise, folder)
    return cost | {"error": unseen_error(advice.model.predict)}


def scoring(folder, name):
    model = ts.load_model(folder / "model")
    new = pd.read_parquet(folder / "new.parquet") if name == "frame" else folder / name
    return measure(model.predict, new)[1]


def report(title, work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        cost = pool.submit(work, *arguments).result()
    print(f"{title:44}", "  ".join(f"{k} {v:,.2f}" for k, v in cost.items()), flush=True)
    return cost


def show_costs(costs, corner, columns):
    formats = {"CPU seconds": "{:.1f}", "MB": "{:,.0f}", "Squared error": "{:.2f}"}
    found = pd.DataFrame(costs).T.rename(columns={"error": "Squared error"})
    show(pd.DataFrame({name: found[name].map(formats[name].format) for name in columns}), corner)


def million():
    lines = {
        "One sound source of 200,000 rows": (on_frame, 200_000, 1),
        "A default LightGBM on the 200,000": (lightgbm_on_frame, 200_000, 1),
        "1,000,000 rows in 100 sources, a quarter unsound": (on_frame, 1_000_000, 100),
        "A default LightGBM on the million": (lightgbm_on_frame, 1_000_000, 100),
    }
    costs = {title: report(title, *line) for title, line in lines.items()}
    show_costs(costs, "Input", ["CPU seconds", "MB", "Squared error"])


def on_grades(count, graded):
    data = table(4000, 4, 10)
    data["y"] = pd.qcut(data["y"], count, labels=False)
    kind = {"order": list(range(count))} if graded else {"kind": "regression"}
    return measure(lambda: ts.advise(data, label="y", task="site", target="target", **kind))[1]


def on_pool():
    data = table(4000, 4, 10, 200_100)
    data.loc[100:200_099, "y"] = np.nan
    question = {"label": "y", "task": "site", "target": "target", "count": 1000}
    return measure(lambda: ts.choose_labels(data, **question))[1]


def slow():
    lines = {
        "738 values as numbers": (on_grades, 738, False),
        "The same as grades": (on_grades, 738, True),
        "Choosing 1,000 of 200,000 rows to label": (on_pool,),
    }
    costs = {title: report(title, *line) for title, line in lines.items()}
    show_costs(costs, "With 100 labels and 4,000 source rows", ["CPU seconds", "MB"])


def on_classes(count):
    rng = np.random.default_rng(1)
    labels = np.tile(np.arange(count), 12)  # the target has two rows of each, and a source ten
    X = rng.normal(size=(count, 20))[labels] + rng.normal(size=(len(labels), 20))
    sites = np.where(np.arange(len(labels)) < 2 * count, "target", "source")
    data = pd.DataFrame(X).add_prefix("x").assign(y=[f"c{k}" for k in labels], site=sites)
    return measure(advise, data)[1]


def classes():
    for count in (300, 500):
        report(f"{count} classes", on_classes, count)


def on_people(people, grouped):
    data = table(6000, 30, 10)
    data["person"] = np.random.default_rng(3).integers(people, size=len(data))
    role = {"group" if grouped else "ignore": "person"}
    return measure(lambda: ts.advise(data, label="y", task="site", target="target", **role))[1]


def groups():
    for people in (60, 1000):  # the fewer they are, the more of them the tasks share
        a, b = (report(f"30 sources, {people} people, {g=}", on_people, people, g) for g in (0, 1))
        print(f"  time with group= x {b['CPU seconds'] / a['CPU seconds']:.1f}")


def start():
    """The demo's question as a whole process, beside the imports that it cannot avoid."""
    command = Path(sys.executable).with_name("taskscope")
    with tempfile.TemporaryDirectory() as name:
        question = "advise taskscope-demo/penguins.csv --task site --target Biscoe-2009 --label"
        for title, arguments in {
            "taskscope demo": [command, "demo"],
            "taskscope advise": [command, *question.split(), "bill_depth_mm"],
            "importing pandas and scikit-learn": [sys.executable, "-c", "import pandas, sklearn"],
        }.items():
            begun = time.perf_counter()
            subprocess.run(arguments, cwd=name, check=True, capture_output=True)
            print(f"{title:44} seconds {time.perf_counter() - begun:.2f}")


def growth():
    for first, second in [
        ((10_000, 10), (100_000, 10)),
        ((100_000, 10), (1_000_000, 10)),
        ((10_000, 10), (100_000, 100)),
        ((20_000, 100), (200_000, 1000)),
    ]:
        a, b = (report("{:,} rows in {} sources".format(*s), on_frame, *s) for s in (first, second))
        print(f"  time x {b['seconds'] / a['seconds']:.1f}, memory x {b['MB'] / a['MB']:.1f}")


def on_unsorted_columns():
    data = table(10_000, 5, 5000)
    return measure(advise, data[list(np.random.default_rng(0).permutation(data.columns))])[1]


def on_large_binary_target():
    data = table(50_000, 5, 50, 100_000)
    data["y"] = data["y"] > 0
    return measure(advise, data)[1]


def shapes():
    for width in (500, 5000):
        report(f"{width:,} columns, 10,000 rows in 5 sources", on_frame, 10_000, 5, width)
    for rows in (10_000, 100_000):
        report(f"a target of {rows:,} rows, 5 sources", on_frame, 50_000, 5, 50, rows)
    report("5,000 columns, not in the order of names", on_unsorted_columns)
    report("a target of 100,000 rows in two classes", on_large_binary_target)


def predict():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        advise(table(20_000, 10)).save(folder / "model")
        for rows in (200_000, 1_000_000):
            new = task_rows("target", rows, 50, np.random.default_rng(3))
            new.to_parquet(folder / "new.parquet")
            new.round(4).to_csv(folder / "new.csv", index=False)
            for kind in ("frame", "new.parquet", "new.csv"):
                report(f"predict {rows:,} rows, {kind}", scoring, folder, kind)


def write_partitions(folder, rows):
    """A target of 100 rows and 100 sources, each in a folder of its own."""
    rng = np.random.default_rng(1)
    for k in range(-1, 100):
        site = f"s{k}" if k >= 0 else "target"
        part = task_rows(site, rows // 100 if k >= 0 else 100, 50, rng, k % 4 < 3 or k < 0)
        (own := Path(folder, f"site={site}")).mkdir(parents=True)
        part.drop(columns="site").to_parquet(own / "part.parquet", use_dictionary=False)


def stream():
    with tempfile.TemporaryDirectory() as name:
        write_partitions(name, 20_000_000)
        report("20,000,000 x 50 in a partitioned folder", on_files, name)


if __name__ == "__main__":
    every = million, slow, growth, shapes, classes, groups, start, predict, stream
    parts = {part.__name__: part for part in every}
    for name in sys.argv[1:] or parts:
        parts[name]()
