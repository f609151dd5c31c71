"""The command line, as a user meets it."""

import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from ppc.shell.cli import cli

MODEL = (
    "(defquery coin [flips bias]\n  (let [p (sample (beta bias 1))]\n    (map #(observe (flip p) %) flips)\n    p))\n"
)
SAMPLED = "(defquery q\n  (let [x (sample (laplace 0 1))]\n    (observe (normal x 1) 0.5)\n    x))\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("coin.clj").write_text(MODEL)
    Path("sampled.clj").write_text(SAMPLED)
    Path("coin.json").write_text('{"flips": [true, true, false], "bias": 2}')
    Path("flips.json").write_text("\ufeff[true,\r\n true, false]")
    Path("bias.edn").write_text("{:bias 2}")


def ppc(*args, status=0, **options):
    done = CliRunner().invoke(cli, args, catch_exceptions=False, **options)
    assert done.exit_code == status, done.output
    return done


@pytest.mark.parametrize(
    "args",
    [
        ["--data", "coin.json"],
        ["--data", "flips=flips.json", "--data", "bias.edn"],
        ["--data", "{:flips [true true false] :bias 2}"],
        ["--data", '{"flips": [true, true, false], "bias": 2}'],
        ["--value", "[(map pos? [1 1 0]) 2]"],
    ],
)
def test_ways_to_give_data(args):
    result = json.loads(ppc("run", "coin.clj", "--format", "json", *args).stdout)
    assert (result["exact"], result["particles"], result["ess"]) == (True, 0, None)
    assert result["values"]["result"]["mean"] == pytest.approx(4 / 6)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--data", "bias.edn"], "coin.clj:1:11: error: no data gives flips"),
        (["--data", "{:flops [] :prior 1}"], "binds nothing: it has flops (did you mean flips?)"),
        (["--data", "coin.json", "--data", "bias.edn"], "bias is bound twice"),
        (["--data", "flips.json"], "write NAME=flips.json"),
        (["--data", '{"bias": 1, "bias": 2}'], "appears twice"),
        (["--data", '{"bias": 1,}'], "--data:1:1"),
        (["--data", "absent.json"], "cannot read absent.json"),
        (["--data", "coin.json", "--query", "other"], "it has coin"),
        (["--data", "coin.json", "--only", "resul"], "did you mean result"),
    ],
)
def test_data_mistakes(args, message):
    assert message in ppc("run", "coin.clj", *args, status=1).stderr


def test_unused_keys_are_listed():
    assert "unused key bais (did you mean bias?)" in ppc("compile", "coin.clj", "--data", "{:flips [] :bais 1}").stderr


def test_a_function_as_the_value():
    Path("f.clj").write_text("(defm twice [x] (* 2 x)) (defquery q [f d] (f (sample d)))")
    compiled = ppc("compile", "f.clj", "--value", "[twice (normal 1 1)]").stdout
    assert json.loads(ppc("run", "-", "--format", "json", input=compiled).stdout)["values"]["result"]["sd"] == 2


@pytest.mark.parametrize(
    "args",
    [["run", "sampled.clj", "--particles", "1.5"], ["run", "sampled.clj", "--particles", "9", "--ess", "9"],
     ["compile", "coin.clj", "sampled.clj"], ["compile", "coin.clj", "-o", "coin.clj"], ["compile", "--write", "-"]],
)  # fmt: skip
def test_wrong_usage(args):
    assert "Usage:" in ppc(*args, status=2).stderr


def test_a_seed_is_reported_and_repeats_the_run():
    first = ppc("run", "sampled.clj", "--particles", "1e4").stdout
    assert ppc("run", "sampled.clj", "--particles", "1e4", "--seed", first.split()[-1]).stdout == first


def test_an_unreliable_answer_is_printed_with_status_3():
    done = ppc("run", "sampled.clj", "--particles", "20", "--format", "json", status=3)
    assert json.loads(done.stdout)["reliable"] is False
    assert "effective samples" in done.stderr


def test_write_then_check():
    stored, args = Path("coin.opt.clj"), ("coin.clj", "--data", "coin.json")
    assert "make it with --write" in ppc("compile", "--check", *args, status=1).stderr
    ppc("compile", "--write", *args)
    text = stored.read_text()
    stored.write_text(text.replace("-2.30258509299404", "-2.30258509299414").replace("\n", "\r\n"))
    ppc("compile", "--check", *args, "coin.opt.clj")
    stored.write_text(text.replace("beta 4", "beta 4.001"))
    assert "+  (sample (beta 4 2))" in ppc("compile", "--check", *args, status=1).stdout


def test_a_failed_compilation_leaves_the_old_output():
    Path("out.clj").write_text("old")
    ppc("compile", "-", "-o", "out.clj", input="(defquery q (inc nil))", status=1)
    assert Path("out.clj").read_text() == "old"


def test_eval():
    assert ppc("eval", "--", "(def x 2) (- x)").stdout == "-2\n"


def test_explain_gives_each_form_its_fate():
    lines = ppc("explain", "sampled.clj").stdout.splitlines()
    assert lines[3].split()[:3] == ["2", "x", "sampled:"]
    assert "weighs the particles" in lines[4]
    assert "solved by sufficient statistics, beta-binomial" in ppc("explain", "coin.clj", "--data", "coin.json").stdout


def test_graph():
    Path("g.clj").write_text(
        """(defquery q (let [<a&b> (sample (normal 0 1))]
                         (dotimes [_ 3] (observe (normal <a&b> 1) 1))
                         (when (sample (flip 0.5)) (observe (poisson (exp <a&b>)) 1))))"""
    )
    ppc("explain", "g.clj", "--graph", "g.dot")
    edges = [line for line in Path("g.dot").read_text().splitlines() if line.startswith("before0 ->")]
    assert [("dotted" in edge, "black" in edge) for edge in edges] == [(False, True), (True, False)]
    if shutil.which("dot"):
        ppc("explain", "g.clj", "--graph", "g.svg")
        assert {"<a&b>", "repeated, line 2"} <= set(ElementTree.parse("g.svg").getroot().itertext())


def hear_ctrl_c():
    """A shell ignores it in background jobs, and their children would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize(("engine", "no_color"), [("native", ""), ("interpreter", "1")])
def test_a_long_run_shows_progress_and_stops_on_ctrl_c(engine, no_color):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "ppc", "run", "sampled.clj", "--particles", "1e12", "--engine", engine]
    with subprocess.Popen(
        command, stderr=terminal, env={**os.environ, "TERM": "xterm", "NO_COLOR": no_color}, preexec_fn=hear_ctrl_c
    ) as process:
        try:
            os.close(terminal)
            shown = b""
            while b"importance" not in shown:
                shown += os.read(screen, 4096)
            assert not (no_color and re.search(rb"\x1b\[[\d;]*m", shown))
            process.send_signal(signal.SIGINT)
            deadline = time.monotonic() + 60
            with suppress(OSError):  # a full terminal would block the process, and a closed one ends the reading
                while time.monotonic() < deadline and process.poll() is None:
                    if select.select([screen], [], [], 0.1)[0]:
                        os.read(screen, 4096)
            assert process.wait(20) == 130
        finally:
            process.kill()
            os.close(screen)


def test_ctrl_c_in_a_finaliser_still_stops_the_program():
    code = """
import signal, time, ppc.shell.cli, ppc.__main__
class Lossy:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def work(**_):
    Lossy()
    for _ in range(3000):
        time.sleep(0.01)
ppc.shell.cli.cli = work
ppc.__main__.main()
"""
    assert subprocess.run([sys.executable, "-c", code], preexec_fn=hear_ctrl_c).returncode == 130


NETWORK = str(Path(__file__).parents[2] / "programs/greenhouse.bif")


def test_a_network_from_standard_input_with_evidence():
    options = ["--observe", "heat=<15", "--data", "{:watering :missed}", "--only", "soil", "--format", "json"]
    result = json.loads(ppc("run", "-", *options, input=Path(NETWORK).read_text()).stdout)
    assert result["values"]["soil"]["probabilities"] == pytest.approx({"damp": 0.7, "dry": 0.3})


@pytest.mark.parametrize("picture", ["model", "factors", "circuit"])
def test_a_network_is_explained_and_drawn(picture):
    done = ppc("explain", NETWORK, "--observe", "heat=<15", "--graph", "net.dot", "--picture", picture)
    assert "heat=<15" in done.stdout and "width 2" in done.stdout
    assert "wilting" in Path("net.dot").read_text()


def test_a_network_is_fitted_to_a_file():
    Path("cases.csv").write_text("watering,who\ndone,a\nmissed,b\ndone,c\ndone,d\n")
    done = ppc("fit", NETWORK, "--rows", "cases.csv", "-o", "fitted.bif")
    assert Path("fitted.bif").read_text() == Path(NETWORK).read_text().replace("0.85, 0.15", "0.75, 0.25")
    assert "does not use: who" in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["run", "coin.clj", "--observe", "p=1"], 1, "are for networks"),
        (["run", NETWORK, "--query", "q"], 1, "are for programs"),
        (["run", NETWORK, "--method", "smc"], 1, "a network takes auto, exact"),
        (["run", NETWORK, "--only", "soyl"], 1, "did you mean soil"),
        (["run", NETWORK, "--format", "csv"], 2, "with --rows"),
        (["run", NETWORK, "--rows", "absent.csv"], 1, "cannot read absent.csv"),
        (["run", "-", "--rows", "-"], 2, "standard input"),
        (["explain", NETWORK, "--picture", "circuit"], 2, "needs --graph"),
        (["fit", NETWORK, "--rows", "coin.json", "-o", "coin.json"], 2, "would overwrite"),
    ],
)
def test_options_that_do_not_suit(args, status, message):
    assert message in ppc(*args, status=status).stderr
