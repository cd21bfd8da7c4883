"""The names, arguments and flags that a release's manual shows keep working.

At a release, rewrite the record with `python tests/test_public_names.py`. In between, a line or an
argument may only go with an upgrade step in the changelog.
"""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import taskscope as ts
from taskscope.cli.app import build_app
from taskscope.data.options import DataOptions
from taskscope.data.tasks.request import LabelOptions
from taskscope.model.model import Model

ROOT = Path(__file__).parents[1]
RECORD = ROOT / "tests" / "public_names.txt"


def signature(function):
    """The options that describe the label count as keywords of a function that unpacks them."""
    parameters = list(inspect.signature(function).parameters.values())
    if parameters and parameters[-1].annotation == "Unpack[TaskOptions]":
        keyword = inspect.Parameter.KEYWORD_ONLY
        names = LabelOptions.__annotations__
        parameters[-1:-1] = [inspect.Parameter(name, keyword, default=None) for name in names]
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return re.sub(r" at 0x\w+", "", str(bare))


def describe(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from describe(f"{name}.{member}", getattr(value, member))
    elif not inspect.isclass(value):
        yield name + signature(value)
    else:
        yield name
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{f.name}" for f in dataclasses.fields(value) if f.name[0] != "_")
        is_result = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen
        for member, item in inspect.getmembers(value):
            home = getattr(getattr(item, "fget", item), "__module__", None) or ""
            made = member == "__init__" and not is_result
            if home.startswith("taskscope") and (member[0] != "_" or made):
                yield f"{name}.{member}" + (signature(item) if callable(item) else "")


def flags(app, path):
    for name in app:
        if name.startswith("-"):
            continue
        if app[name].default_command is None:
            yield from flags(app[name], f"{path} {name}")
            continue
        # Outside a parse, a command does not inherit the settings of the whole program.
        shared = build_app().default_parameter
        for argument in app[name].assemble_argument_collection(default_parameter=shared):
            if not argument.children:
                yield f"{path} {name} {' '.join(argument.names)}"


def interface():
    yield from describe("ts", ts)
    yield from describe("ts.neural", ts.neural)
    yield from describe("advice.model", Model)
    yield from (f"option {name}" for name in DataOptions.__annotations__)
    yield from flags(build_app(), "taskscope")


def parts(line):
    """A line's name, its arguments by position, and those by keyword only."""
    name, _, arguments = line.removesuffix(")").partition("(")
    arguments = re.split(r", (?=[*/]|\w+(?:[=,]|$))", arguments) if arguments else []
    first = next((k for k, one in enumerate(arguments) if one[0] == "*"), len(arguments))
    return name, arguments[:first], [one for one in arguments[first:] if one != "*"]


def broken(recorded, lines):
    """The recorded lines that `lines` no longer serve."""
    today = {name: arguments for name, *arguments in map(parts, lines)}
    for line in recorded:
        name, placed, named = parts(line)
        now = today.get(name)
        if not (now and now[0][: len(placed)] == placed and set(named) <= {*now[0], *now[1]}):
            yield line


def shown(lines):
    """The lines and the keywords whose names stand in the manual's code."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    code = re.findall(r"```.*?```|`[^`]+`", "".join(p.read_text() for p in pages), flags=re.S)
    words = set(re.findall(r"\w+", re.sub(r"(?<=\w)-(?=\w)", "_", " ".join(code))))
    for line in lines:
        name, placed, named = parts(line)
        own = (
            re.findall(r"--(\S+)", name) or re.findall(r"\w+", name.removesuffix(".__init__"))[-1:]
        )
        if any(word.isupper() or word.replace("-", "_") in words for word in own):
            named = [one for one in named if one[0] == "*" or one.partition("=")[0] in words]
            star = ["*"] * bool(named and named[0][0] != "*")
            yield f"{name}({', '.join([*placed, *star, *named])})" if "(" in line else name


def test_what_the_manual_showed_still_works():
    assert not list(broken(RECORD.read_text().splitlines(), interface()))


def test_a_lost_name_or_argument_is_noticed_and_a_new_one_is_allowed():
    recorded = ["gone", "f(a, b)", "g(a, *, k=1)", "h(a, *, k=(1, 2))"]
    today = ["new", "f(b, a)", "g(a, *, k=2)", "h(a, b=0, *, j=0, k=(1, 2))"]

    assert list(broken(recorded, today)) == recorded[:3]


def test_the_main_job_imports_no_extra():
    script = """
import sys
import numpy as np, pandas as pd
sys.modules.update(dict.fromkeys(["torch", "numba", "plotly", "transformers", "lightgbm"]))
del sys.modules["torch"]  # SciPy inspects this entry, so its absence is checked afterwards
from taskscope import *
frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("aby"))
print(advise(frame[:20], [frame[20:]], label="y"))
assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(set(shown(interface())))))
