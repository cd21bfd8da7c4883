"""The manual's examples run as they stand.

Each page gets a folder in which `taskscope demo` has run. Its `python` blocks share one namespace,
and of its `sh` blocks the lines that start with `taskscope` run. A block that needs what a test
cannot have, such as a cluster, follows the line `<!-- not run: REASON -->`.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import sklearn

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(
    r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```$", flags=re.MULTILINE | re.DOTALL
)
# The theory's studies are sized for their figures.
CHEAPER = {
    ("theory", "sgd"): {"--paths": "128", "--replicates": "2", "--runs": "2"},
    ("theory", "sharing"): {"--runs": "2"},
    ("theory", "teacher"): {"--runs": "2"},
}


def examples(page):
    """Python sources, padded so that tracebacks give the page's lines, and lists of arguments."""
    text = page.read_text(encoding="utf-8")
    for found in BLOCK.finditer(text):
        excused, language, source = found.groups()
        if excused:
            continue
        if language == "python":
            yield "\n" * text.count("\n", 0, found.start(3)) + source
        elif language in ("sh", "bash", "shell", ""):
            for line in source.replace("\\\n", " ").splitlines():
                if line.startswith("taskscope "):
                    yield shlex.split(line, comments=True)[1:]


def cheaper(arguments):
    for flag, value in CHEAPER.get(tuple(arguments[:2]), {}).items():
        if flag in arguments:
            place = arguments.index(flag)
            arguments = arguments[:place] + arguments[place + 2 :]
        if not (flag == "--runs" and "--best" in arguments):  # a search simulates nothing
            arguments = [*arguments, flag, value]
    return arguments


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.stem)
def test_the_examples_run(page, demo_run, run_cli, tmp_path, monkeypatch):
    shutil.copytree(demo_run[0], tmp_path / "taskscope-demo")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    with sklearn.config_context():  # undoes what an example sets
        for example in examples(page):
            if isinstance(example, str):
                exec(compile(example, page, "exec"), namespace)
            elif example != ["demo"]:
                assert "--scheduler" not in example, "mark this block as not run"
                status, _, errors = run_cli(*cheaper(example))
                assert status == 0, f"taskscope {shlex.join(example)}\n{errors}"


@pytest.mark.parametrize("contents", [["README.md", "docs/research.md"], ["mkdocs.yml"]], ids=str)
def test_every_page_is_in_the_tables_of_contents(contents):
    text = "".join((ROOT / name).read_text(encoding="utf-8") for name in contents)
    listed = re.findall(r"(?:\(docs/|\(|: )([a-z-]+\.md)", text)
    assert {*listed, "index.md"} == {page.name for page in PAGES}
