"""How far does training on some classes carry a network toward all ten? Seen by imprinting.

python -m examples.map_class_subsets OUT
"""

import taskscope as ts
from examples.map_common import start, subset, train_and_record
from taskscope.neural.training.networks import perceptron

SUBSETS = {
    "all ten": range(10),
    "classes 0-4": range(5),
    "classes 5-9": range(5, 10),
    "even classes": range(0, 10, 2),
    "tops": (0, 2, 4, 6),
    "footwear": (5, 7, 9),
}


def record_subset(folder, classes, training, test):
    model = perceptron(14 * 14, len(classes), hidden=(64,))
    reference = tuple(part[:2000] for part in training)
    X, y = (part[:2000] for part in test)
    recorder = ts.Recorder(folder, labels=y)

    def record(step):
        recorder.record(ts.neural.imprint(model, reference, X), step)

    train_and_record(model, subset(training, classes), record, steps=2000)


def main():
    out, training, test = start(__doc__)
    for name, classes in SUBSETS.items():
        record_subset(out / name, classes, training, test)
    result = ts.map_runs([out / name for name in SUBSETS])
    print(f"Explained stress of 3 axes: {result.explained_stress[2]:.3f}")
    for run, gap in zip(result.runs, result.separations[0], strict=True):
        print(
            f"{run.name:13} progress {run.progress[0]:.2f} to {run.progress[-1]:.2f}, "
            f"accuracy {run.accuracy[-1]:.1%}, distance from the path of all ten {gap:.3f}"
        )
    print("Wrote", ts.write_report(result, out / "map.html"))


if __name__ == "__main__":
    main()
