"""What people expect of any command: help, completion, pipes, safe output files and a whole package."""

import json
import os
import re
import resource
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from ppc.shell.cli import cli

ROOT = Path(__file__).parents[2]
MODEL = "(defquery q [y] (let [x (sample (normal 0 1))] (observe (normal x 0.1) y) {:x x}))"
RUN = ["run", "m.clj", "--data", "y=y.json"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.clj").write_text(MODEL)
    Path("y.json").write_text("3")
    Path("y.csv").write_text("y\n3\n")


def ppc(*args, status=0, **options):
    done = CliRunner().invoke(cli, args, catch_exceptions=False, prog_name="ppc", **options)
    assert done.exit_code == status, done.output
    return done


def process(*args, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([sys.executable, "-m", "ppc", *args], text=True, timeout=60, **options)


@pytest.mark.parametrize("name", cli.commands)
def test_help_has_examples_that_parse(name):
    examples = re.findall(rf"(?m)^ *ppc {name}\b([^>\n]*)", ppc(name, "--help").stdout.split("Examples:")[1])
    assert examples and all(option.help for option in cli.commands[name].params if isinstance(option, click.Option))
    for example in examples:
        cli.commands[name].make_context(name, shlex.split(example))


def test_version():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] in ppc("--version").stdout


@pytest.mark.parametrize(
    ("line", "offered"),
    [("ru", "plain,run"), ("run m", "file,m"), ("run m.clj --data y", "file,y"), ("run m.clj --dr", "plain,--draws"),
     ("run m.clj --method te", "plain,tempered"), ("compile --opt st", "plain,static")],
)  # fmt: skip
def test_completion(line, offered):
    env = {"_PPC_COMPLETE": "bash_complete", "COMP_WORDS": f"ppc {line}", "COMP_CWORD": str(len(line.split()))}
    assert ppc(env=env).stdout.split() == [offered]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_completion_scripts(shell):
    assert f"_PPC_COMPLETE={shell}_complete" in ppc("completion", shell).stdout


def test_help_and_completion_do_not_load_the_compiler():
    assert (
        subprocess.run([sys.executable, "-c", "import sys, ppc.shell.cli; sys.exit('numpy' in sys.modules)"]).returncode
        == 0
    )


@pytest.mark.parametrize("args", [["--help"], ["completion", "fish"], ["repl"], [*RUN, "--draws", "d.csv"]])
def test_a_closed_pipe_is_quiet(args):
    reader, writer = os.pipe()
    os.close(reader)
    done = process(*args, input="1\n", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr, Path("d.csv").exists()) == (141, "", "--draws" in args)


def small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))


def test_a_full_disk_on_stdout_is_an_error():
    with open("out", "w") as out:
        done = process("--help", stdout=out, preexec_fn=small_disk, env={**os.environ, "PYTHONUNBUFFERED": "1"})
    assert (done.returncode, done.stderr) == (1, "error: cannot write the output: File too large\n")


def test_a_failed_write_leaves_the_old_file():
    Path("old.csv").write_text("old")
    before = sorted(os.listdir())
    done = process(
        *RUN, "--draws", "old.csv", preexec_fn=small_disk, env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert done.returncode == 1 and "cannot write old.csv" in done.stderr and "log evidence" in done.stdout
    assert (Path("old.csv").read_text(), sorted(os.listdir())) == ("old", before)


@pytest.mark.parametrize(
    "args", [["compile", "m.clj", "-o", "old.clj"], [*RUN, "--draws", "old.csv"], ["explain", *RUN[1:], "--graph", "old.dot"]]
)  # fmt: skip
def test_an_interrupted_write_leaves_the_old_file(args, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path(args[-1]).write_text("old")
    before = sorted(os.listdir())
    monkeypatch.setattr(os, "replace", interrupt)
    ppc(*args, status=130)
    assert (Path(args[-1]).read_text(), sorted(os.listdir())) == ("old", before)


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["--data", "y.csv", "--draws", "./y.csv"], 2, "would overwrite"),
        (["--data", "y=y.csv", "--draws", "y.csv"], 2, "would overwrite"),
        (["--rows", "y.csv", "--plot", "p.png"], 2, "--rows"),
        (["--map", "--draws", "d.csv"], 2, "--map"),
        (["--draws", "d.txt"], 1, ".nc"),
        (["--draws", "absent/d.csv"], 1, "absent"),
    ],
)
def test_outputs_are_checked_before_the_run(args, status, message):
    assert message in ppc("run", "m.clj", *args, status=status).stderr


def test_an_unreliable_answer_still_has_its_draws():
    options = ["--opt", "none", "--method", "importance", "--particles", "200", "--seed", "1", "--format", "json"]
    assert not json.loads(ppc(*RUN, *options, "--draws", "d.csv", status=3).stdout)["reliable"]
    assert "x" in Path("d.csv").read_text().splitlines()[0].split(",")


def test_the_hook_notices_a_change_to_either_file():
    entry = re.search(r"entry: ppc (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())[1].split()
    ppc("compile", "--write", "m.clj")
    ppc(*entry, "m.clj", "m.opt.clj")
    Path("m.opt.clj").write_text(MODEL)
    for names in (["m.clj"], ["m.opt.clj"], ["m.clj", "m.opt.clj"]):
        assert ppc(*entry, *names, status=1).stdout.count("+++") == 1


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [folder for folder, _, files in os.walk(ROOT / "ppc", followlinks=True) if "__init__.py" in files]
    assert sorted(listed) == sorted(".".join(Path(folder).relative_to(ROOT).parts) for folder in folders)
