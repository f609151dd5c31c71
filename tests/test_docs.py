"""The examples in the manual run, and print what it shows.

Each page runs from top to bottom in a folder of its own. A block with a `title` is a file that the reader saves.
"""

import glob
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from ppc.runtime.library.catalogue import standard_library
from ppc.shell.cli import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'(?ms)^```(\w*)(?: title="(.*?)")?\n(.*?)^```')
NUMBER = re.compile(r"-?\d[\d,]*\.?\d*(?:e[-+]?\d+)?")
CHANCY = re.compile(r"; \S+ points? rejected for a fault|[▁-█]")
TYPED = re.compile(r"(?m)^(?:ppc=>|  \.\.\.) (.*\n)")


def check_command(command, shown):
    args = [
        each for word in shlex.split(command)[1:] for each in (glob.glob(word) if word.endswith("*.clj") else [word])
    ]
    done = CliRunner().invoke(cli, args, input="".join(TYPED.findall(shown)), catch_exceptions=False)
    is_inexact = {"--seed", "--check", "explain"} & set(args)  # so the numbers differ between machines
    printed, expected = (
        NUMBER.sub("0", CHANCY.sub("", text)).split() if is_inexact else text
        for text in (done.stdout, TYPED.sub("", shown))
    )
    status = 1 if "--check" in args and shown else 0
    assert (done.exit_code, printed) == (status, expected), f"{command}\n{done.output}"
    for option in {"--draws", "--plot", "--graph"} & set(args):
        assert Path(args[args.index(option) + 1]).stat().st_size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "programs", tmp_path / "programs")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "console":
            for session in re.split(r"(?m)^\$ ", text)[1:]:
                check_command(*session.split("\n", 1))


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_listed_distributions_exist():
    table = (ROOT / "docs/language.md").read_text().split("## Distributions")[1].split("\n## ")[0].split("\n\n")[1]
    assert set(re.findall(r"`\((\S+)", table)) <= set(standard_library())
