"""Say which class the card is about, and when the horizon lies past the follow-up."""

from __future__ import annotations

from taskscope.core.errors import Notice
from taskscope.data.tasks import TaskSet


def positive_note(tasks: TaskSet) -> list[Notice]:
    if tasks.positive is None:
        return []
    message = (
        f"Recall, precision and effects are about finding {tasks.classes[tasks.positive]!r} in "
        f"{tasks.label!r}; positive= names another class."
    )
    return [Notice("positive", None, message)]


def beyond_follow_up(tasks: TaskSet) -> list[Notice]:
    target = tasks.target
    if tasks.horizon is None or not 0 < target.labels.max(initial=0) < tasks.horizon:
        return []
    message = (
        f"No row of {target.name} was followed up to the horizon {tasks.horizon:g}. Past its "
        "follow-up, curves are extrapolated or taken from the sources, and the scores cannot judge "
        "them. Give an earlier horizon=."
    )
    return [Notice("extrapolated", target.name, message)]
