"""The examples in the manual run, and print what it shows."""

import glob
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from ppc.cli import cli
from ppc.runtime.library.catalogue import standard_library

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NUMBER = re.compile(r"-?\d[\d,]*\.?\d*(?:e[-+]?\d+)?")
REJECTIONS = re.compile(r"; \S+ points? rejected for a fault")


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())]


SESSIONS = [session.split("\n", 1) for block in blocks("console") for session in re.split(r"(?m)^\$ ", block)[1:]]


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize(("command", "shown"), SESSIONS, ids=[command for command, _ in SESSIONS])
def test_command(command, shown):
    args = [
        each for word in shlex.split(command)[1:] for each in (glob.glob(word) if word.endswith("*.clj") else [word])
    ]
    done = CliRunner().invoke(cli, args, catch_exceptions=False)
    is_sampled = "--seed" in args or args[0] == "explain"  # so the numbers differ between machines
    printed, expected = (
        NUMBER.sub("0", REJECTIONS.sub("", text)).split() if is_sampled else text for text in (done.stdout, shown)
    )
    assert (done.exit_code, printed) == (0, expected)


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code, capsys):
    exec(code, {})
    assert "defquery" in capsys.readouterr().out


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_listed_distributions_exist():
    table = (ROOT / "docs/language.md").read_text().split("## Distributions")[1].split("## Meaning")[0]
    assert set(re.findall(r"`\((\S+)", table)) <= set(standard_library())
