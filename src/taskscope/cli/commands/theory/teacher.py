"""`taskscope theory teacher`."""

from pathlib import Path
from typing import Literal

from taskscope.cli import options as o
from taskscope.cli.output import check_out, emit


def teacher(
    *,
    classes: int = 4,
    relatedness: float = 0.8,
    label_fidelity: tuple[float, float] = (0.95, 0.95),
    init: float = 0.01,
    depth: int = 2,
    features: int = 32,
    rows: tuple[int, int] = (100, 400),
    rank: int | None = None,
    teacher: Literal["linear", "relu"] = "linear",
    student: Literal["linear", "relu"] = "linear",
    runs: int = 5,
    run: o.RunFlags | None = None,
    out: Path | None = None,
    json: o.Json = False,
) -> None:
    """What a second task does for a classifier that shares its trunk.

    Parameters
    ----------
    classes
        The number of classes.
    relatedness
        The cosine between the two teachers' input directions, for the learning curves.
    label_fidelity
        Two numbers, for the target and the source: 1 is clean labels and 0 pure noise.
    init
        The student's singular value at the start of the learning curves.
    depth
        The student's weight matrices in the learning curves, the head included.
    features
        The number of features, for the table on finite data.
    rows
        Two numbers, for that table: the target's rows and the source's.
    rank
        The teachers' rank in that table; by default one less than the classes.
    teacher
        The kind of teacher in that table.
    student
        The kind of student in that table.
    runs
        Simulations per point; 0 gives the theory alone.
    out
        Write a report (.html), all numbers (.json) or the curves and the table (.csv) to this file.
    """
    options = o.passed_on(locals())
    check_out(out)
    from taskscope.theory.teacher.study import teacher_study

    emit(teacher_study(**options), out, json)
