"""The REPL, through a pipe and on a terminal."""

import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from ppc.shell.cli import cli

COIN = "(defquery coin [flips] (let [p (sample (beta prior 1))] (map #(observe (flip p) %) flips) p))\n"


def repl(text, *args):
    done = CliRunner().invoke(cli, ["repl", *args], input=text, catch_exceptions=False)
    assert done.exit_code == 0
    return [line for line in done.stdout.splitlines() if not line.startswith("#'user/")], done.stderr


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('(def m {(keyword "St Mary") 1 (keyword "St John") 2})\n(count m)', ["2"]),
        ("1 2\n\n; nothing\n:a", ["1", "2", ":a"]),
        ('\ufeff(str "(\r\n;" ; )\r\n \\( "\\"")\r\n', ['"(\\n;(\\""']),
        ("(def x 1)\n(def x (inc x))\nx\n(defonce x 9)\nx", ["2", "nil", "2"]),
        ("(defn g [] (f))\n(defn f [] 1)\n(def x (g))\n(defn f [] 2)\n[x (g)]", ["[1 2]"]),
        ("(do (def a 'b) (def c [a 1/2]) c)", ["[b 1/2]"]),
        ("(def all (range))\n(take 2 all)", ["(0 1)"]),
        ("(require '[clojure.core.matrix :as mm])\n(mm/dot [1 2] [3 4])", ["nil", "11.0"]),
        ("(defmacro twice [x] `(* 2 ~x))\n(twice 4)", ["8"]),
        ("(defmacro defone [name] `(def ~name 1))\n(defone a)\na", ["nil", "1"]),
        ("(defdist spike [at] [] (sample* [_] at) (observe* [_ x] 0.0))\n(sample (spike 3))", ["3"]),
        ("1\n:quit\n2", ["1"]),
    ],
)
def test_values(text, values):
    assert repl(text) == (values, "")


def test_a_def_keeps_its_draw_until_it_is_made_again():
    define = "(def x (sample (normal 0 1)))\n"
    text = f"{define}x\nx\n(defquery q [] x)\n:compile\n{define}x"
    (first, second, *compiled, third), _ = repl(text, "--seed", "1")
    assert first == second != third and first in "".join(compiled)
    assert repl(text, "--seed", "1")[0][0] == first


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("(def x (/ 1 0))", "<repl>:2:8: error: division by zero"),
        (")", "closes nothing"),
        ("(nope)", "unknown name nope"),
        ("(defquery)", "needs a name"),
        (":run", "no query yet"),
        (":run 'a", "cannot read the options"),
        ("(defquery q [] 1)\n:run --sede 1", "--seed"),
    ],
)
def test_an_error_changes_nothing(mistake, message):
    values, errors = repl(f"(def x 1)\n{mistake}\nx")
    assert values == ["1"] and message in errors


def test_an_unfinished_form_is_reported():
    assert "never closed" in repl("(+ 1\n")[1]


def test_a_query_from_a_file_sees_new_definitions(tmp_path):
    (tmp_path / "coin.clj").write_text(f"(def prior 1)\n{COIN}(plot nothing) ; no newline")
    run = "--data '{:flips [true true]}'"
    lines, _ = repl(f":run {run}\n(def prior 6)\n:run coin {run}", str(tmp_path / "coin.clj"))
    assert [float(line.split()[1]) for line in lines if line.startswith("result")] == [0.75, 0.8889]


@contextmanager
def terminal(history):
    """Gives the process, and a function that types keys and then waits for some text."""
    screen, device = pty.openpty()

    def send(keys, awaited):
        os.write(screen, keys)
        shown = b""
        while awaited not in shown:
            assert select.select([screen], [], [], 30)[0], shown
            shown += os.read(screen, 4096)

    with subprocess.Popen(
        [sys.executable, "-m", "ppc", "repl"],
        **dict.fromkeys(["stdin", "stdout", "stderr"], device),
        env={**os.environ, "PPC_HISTORY": str(history), "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            send(b"", b"ppc=> ")
            yield process, send
        finally:
            process.kill()
            os.close(screen)
            os.close(device)


def test_ctrl_c_completion_and_history(tmp_path):
    with terminal(tmp_path / "new" / "history") as (process, send):
        send(b"(def answer 21) (dotimes [_ 1e5] (dotimes [_ 1e5] (sample (normal 0 1))))\n", b"#'user/answer")
        process.send_signal(signal.SIGINT)
        send(b"", b"ppc=> ")
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        send(b"(* 2 answ\t)\n", b"42")
        send(b"(* 111 3)\n", b"333")
    with terminal(tmp_path / "new" / "history") as (process, send):
        send(b"\x10\n", b"333\r\nppc=> ")
        send(b"\x04", b"")
        assert process.wait(30) == 0
