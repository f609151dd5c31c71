"""The interpreter and rows on other processes of this machine, and memory that does not grow with a run."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import assert_near, run

import ppc
from ppc.inference import runner
from ppc.parallel import processes
from ppc.runtime import engine

PROGRAMS = Path(__file__).parents[2] / "programs"
LONG = "(defquery q [] (loop [n 0 x 0] (if (< n 50) (recur (inc n) (sample (normal (sin x) 1))) x)))"


def assert_same(one, other):
    """To the last digit."""
    assert replace(one, seconds={}) == replace(other, seconds={})


@pytest.fixture
def children(monkeypatch):
    """Those that get started. Any work is made to count as long."""
    started, start = [], processes._Child
    monkeypatch.setattr(processes, "_WORK_TO_START", 1e6)
    monkeypatch.setattr(processes, "_Child", lambda: started.append(start()) or started[-1])
    yield started
    assert all(child.process.returncode is not None for child in started)


def test_processes_give_the_answer_of_one_thread(children):
    model = ppc.load(PROGRAMS / "dynamic.clj")
    one, two = (model.run(particles=2e4, seed=1, engine="interpreter", threads=threads) for threads in (1, 2))
    assert len(children) == 2
    assert_same(one, two)


def test_rows_on_processes_keep_their_order_errors_and_draws(children):
    model = ppc.compile("(defquery q [y sd] (let [x (sample (normal 0 1))] (observe (normal x sd) y) x))")
    rows = [{"y": y, "sd": -1 if y == 7 else object() if y == 15 else 1, "note": lambda: 0} for y in range(20)]
    here, there = (list(model.rows(rows, seed=1, threads=threads)) for threads in (1, 2))
    assert len(children) == 2 and [row.line for row in there if row.status == "error"] == [8, 16]
    assert [(row.message, row.columns) for row in here] == [(row.message, row.columns) for row in there]
    assert [row.result["result"].mean for row in there[:7]] == pytest.approx(np.arange(7) / 2)
    assert_same(here[5].result, there[5].result)
    assert here[5].result.draws(9)["result"].tolist() == there[5].result.draws(9)["result"].tolist()


def test_a_reader_who_leaves_early_ends_the_processes(children):
    answers = ppc.compile("(defquery q [y] y)").rows([{"y": y} for y in range(100)], threads=2)
    assert any(row.line == 5 for row in answers)
    assert [child.process.returncode is None for child in children] == [False, False]


def test_a_short_run_starts_no_process(monkeypatch):
    monkeypatch.delattr(processes, "_Child")
    assert run(LONG, particles=4e4, engine="interpreter", threads=2).particles == 40_000


def test_a_lost_process_is_an_error(children):
    with pytest.raises(ppc.Error, match=r"^error: a worker process was lost"):
        options = {"particles": 1e8, "engine": "interpreter", "method": "importance", "threads": 2}
        run(LONG, **options, progress=lambda *_: children[0].process.kill())


def test_ctrl_c_ends_the_processes_of_a_script_with_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import ppc
ppc.compile({LONG!r}).run(
    particles=1e9, engine="interpreter", method="importance", threads=2, progress=lambda *_: print("going", flush=True)
)""")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"going\n"
        os.kill(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=10)  # the workers share its stderr, which ends only when all have
    assert errors.count(b"Traceback") == 1 and errors.endswith(b"KeyboardInterrupt\n")


def test_many_batches_take_no_more_memory_and_their_draws_are_fair(monkeypatch):
    monkeypatch.setattr(engine, "_MAX_BATCH", 64)
    monkeypatch.setattr(runner, "_MOST_STRETCHES", 128)
    text = "(let [x (sample (normal 0 1))] (observe (normal x 1) 3) x)"
    result = run(text, particles=64 * 512, opt="none", engine="interpreter", method="importance", threads=1)
    assert len(result.source.args[0].kept) == 128
    assert_near(result["result"].quantiles[0.5], 1.25 * 0.5**0.5 / 128**0.5, 1.5)
    assert_near(result["result"].quantiles[0.95], 2.1 * 0.5**0.5 / 128**0.5, stats.norm.ppf(0.95, 1.5, 0.5**0.5))


def test_a_cluster_needs_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask", None)
    with pytest.raises(ppc.Error, match=r"pip install 'ppc-lang\[cluster\]'"):
        run("1", scheduler="no address")
