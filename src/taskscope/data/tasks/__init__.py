"""Tables split into tasks, aligned with the target, and sampled."""

from taskscope.data.tasks.taskset import NUMERIC_FORMS, OUTCOME_FIELDS, Column, Kind, Task, TaskSet

# Pickles of the first release find `Column` here.
__all__ = ["NUMERIC_FORMS", "OUTCOME_FIELDS", "Column", "Kind", "Task", "TaskSet"]
