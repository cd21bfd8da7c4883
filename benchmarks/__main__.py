"""Run a benchmark by name, or list them by subject.

    python -m benchmarks                    the list
    python -m benchmarks NAME --help        what one measures, and its arguments
    python -m benchmarks NAME [ARGUMENT ...]
    python -m benchmarks --write NAME [ARGUMENT ...]

docs/figures.md has each one's results. With --write, each Markdown table that the benchmark prints
replaces the table with the same header row there and in the README.
"""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGES = [HERE.parent / "docs" / "figures.md", HERE.parent / "README.md"]
# By the start of their names. All others are about `advise` and its model.
SUBJECTS = {
    "Reading": ("reading", "text"),
    "Planning": ("exploration", "forecast", "labeling"),
    "Estimates and subgroups": ("estimate", "subgroups"),
    "Networks": ("neural", "sloppiness", "spectrum", "task_distances"),
    "Maps": ("map",),
    "Theory": ("ising", "sgd", "sharing", "task_similarity", "teacher"),
}


def benchmarks() -> dict[str, str]:
    """The docstring of each module that can be run."""
    found = {}
    for path in sorted(HERE.rglob("*.py")):
        name = ".".join(path.relative_to(HERE).with_suffix("").parts).removesuffix(".__main__")
        text = path.read_text(encoding="utf-8")
        if name != "__main__" and 'if __name__ == "__main__"' in text:
            found[name] = ast.get_docstring(ast.parse(text))
    return found


def listing(known: dict[str, str]) -> str:
    lines = {subject: [subject] for subject in ("Advice", *SUBJECTS)}
    for name, doc in known.items():
        subject = next((one for one in SUBJECTS if name.startswith(SUBJECTS[one])), "Advice")
        lines[subject].append(f"  {name:<26}{doc.splitlines()[0]}")
    return "\n\n".join([__doc__.strip(), *map("\n".join, lines.values())])


def write(arguments: list[str]) -> None:
    from benchmarks.tables import TABLE, rewrite

    run = subprocess.run([sys.executable, "-m", "benchmarks", *arguments], stdout=subprocess.PIPE)
    print(printed := run.stdout.decode(), end="")
    if run.returncode or not TABLE.search(printed):
        sys.exit("Nothing was written: the benchmark failed, or printed no Markdown table.")
    if unplaced := rewrite(PAGES, printed):
        sys.exit("\n".join(["Put each of these header rows on a page, once:", *unplaced]))


if __name__ == "__main__":
    known, (name, *arguments) = benchmarks(), sys.argv[1:] or ["--help"]
    if name in ("--help", "-h"):
        print(listing(known))
    elif name == "--write":
        write(arguments)
    elif name not in known:
        sys.exit(f"There is no benchmark {name!r}. `python -m benchmarks` lists them.")
    elif arguments in (["--help"], ["-h"]):
        print(known[name])
    else:
        sys.argv = sys.argv[1:]
        runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)
