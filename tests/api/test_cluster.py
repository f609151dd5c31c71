"""Runs on a real `dask scheduler` and `dask worker` processes, all on loopback. `make cluster` runs these."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats
from support import assert_near, run
from test_processes import LONG, PROGRAMS, assert_same

import ppc
from ppc.shell.cli import cli

pytestmark = pytest.mark.cluster
BIN = Path(sys.executable).parent
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def until(holds, seconds=30):
    end = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < end
        time.sleep(0.05)


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, **{"stderr": subprocess.DEVNULL, **options}) as process:
        try:
            yield process
        finally:
            process.kill()


class Cluster:
    def __init__(self, stack, folder):
        from distributed import Client

        self.stack, self.folder, file = stack, folder, folder / "scheduler.json"
        command = [BIN / "dask", "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", file]
        self.scheduler = stack.enter_context(started(*command))
        until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = stack.enter_context(Client(self.address, set_as_default=False, timeout=3))

    def add(self, *threads, **settings):
        """A worker for each number of threads."""
        count = len(self.client.nthreads()) + len(threads)
        command = [BIN / "dask", "worker", self.address, *LOOPBACK, "--no-nanny", "--local-directory", self.folder]
        settings = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **settings}
        workers = [self.stack.enter_context(started(*command, f"--nthreads={n}", env=settings)) for n in threads]
        until(lambda: len(self.client.nthreads()) == count)
        return workers

    def jobs_done(self):
        return np.array(list(self.client.run(lambda dask_worker: dask_worker.state.executed_count).values()))

    def is_idle(self):
        """No task is known to the scheduler, or still runs on a worker."""
        running = self.client.run(lambda dask_worker: len(dask_worker.active_threads))
        return not any(running.values()) and not self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))  # fmt: skip


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path_factory.mktemp("cluster"))
        cluster.add(1, 2)
        yield cluster


@contextmanager
def on_both_workers(cluster):
    before = cluster.jobs_done()
    yield
    assert (cluster.jobs_done() > before).all()
    until(cluster.is_idle)


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("static", None, {"particles": 2e7}),
        ("dynamic", None, {"particles": 1e5, "engine": "interpreter"}),
        ("volatility", PROGRAMS / "volatility.csv", {"particles": 1e5, "method": "smc"}),
        ("mixture", PROGRAMS / "mixture.csv", {"particles": 2e4, "method": "smc", "engine": "interpreter"}),
    ],
)
def test_the_answer_is_the_local_one(cluster, name, data, options):
    text = "(ns model)" + (PROGRAMS / f"{name}.clj").read_text()
    with on_both_workers(cluster):
        assert_same(run(text, data=data, scheduler=cluster.client, **options), run(text, data=data, **options))


def test_large_data_reaches_the_workers(cluster):
    text = "(defquery q [ys] (let [x (sample (gamma 2 1))] (observe (normal x (+ 1 x)) (last ys)) x))"
    options = {"data": {"ys": np.arange(2e6) % 3}, "particles": 5e6, "opt": "none"}
    with on_both_workers(cluster):
        assert_same(run(text, scheduler=cluster.address, **options), run(text, **options))


def test_an_integer_that_outgrows_a_kernel_moves_to_the_next_engine(cluster):
    text = "(let [n (sample (poisson 3))] (> (* n n n n n n n n n n n n n n) 1e9))"
    options = {"particles": 4e6, "opt": "none", "method": "importance"}
    there = run(text, scheduler=cluster.client, **options)
    assert_near(there["result"].probabilities["true"], 4e6**-0.5, stats.poisson.sf(4, 3))
    assert_same(there, run(text, threads=1, **options))


@pytest.mark.parametrize("engine", ["native", "interpreter"])
def test_an_error_on_a_worker_is_the_local_one(cluster, engine):
    messages, before = [], cluster.jobs_done()
    for scheduler in (cluster.client, None):
        with pytest.raises(ppc.Error) as caught:
            text = "(sample (normal 0 (+ 4.5 (sample (normal 0 1)))))"
            run(text, particles=1e8, method="importance", engine=engine, threads=1, opt="none", scheduler=scheduler)
        messages.append(str(caught.value))
    assert messages[0] == messages[1] and messages[0].startswith("<text>:1:") and (cluster.jobs_done() > before).any()


def test_rows_of_a_program_and_of_a_network(cluster, tmp_path):
    program, numbers, cases = tmp_path / "model.clj", tmp_path / "numbers.csv", tmp_path / "cases.csv"
    program.write_text("(defquery q [y] (let [x (sample (normal 0 1))] (observe (normal x (+ 1 (abs x))) y) x))")
    numbers.write_text("id,y\n" + "".join(f"{row},{'oops' if row == 20 else row / 10}\n" for row in range(30)))
    cases.write_text("id,wilting\n" + "".join(f"{row},{['yes', 'no', '', 'oops'][row % 4]}\n" for row in range(7_000)))
    network = PROGRAMS / "greenhouse.bif"
    for model, rows in ((program, numbers), (network, cases)):
        command = ["run", str(model), "--rows", str(rows), "--seed", "1"]
        with on_both_workers(cluster):
            there = CliRunner().invoke(cli, [*command, "--scheduler", cluster.address], catch_exceptions=False)
        here = CliRunner().invoke(cli, command, catch_exceptions=False)
        assert (there.exit_code, there.stdout, there.stderr) == (1, here.stdout, here.stderr)
    here, there = (list(ppc.load(network).rows(cases, scheduler=each)) for each in (None, cluster.client))
    assert [row.result and row.result.values for row in here] == [row.result and row.result.values for row in there]


def test_an_answer_from_this_machine_says_so(cluster, caplog):
    run("(sample (normal 0 1))", scheduler=cluster.client)
    run(LONG, particles=100, scheduler=cluster.client)
    reasons = [message.partition("not the cluster: ")[2] for message in caplog.messages]
    assert reasons == ["the method exact runs on one machine", "the work was too small to share"]


def test_a_killed_worker_does_not_change_the_answer(cluster):
    others = set(cluster.client.nthreads())
    (worker,) = cluster.add(1)
    (address,) = set(cluster.client.nthreads()) - others

    def kill_once_busy():
        until(lambda: len(cluster.client.processing()[address]) > 1)
        os.kill(worker.pid, signal.SIGKILL)

    options = {"particles": 2e6, "method": "importance"}
    with ThreadPoolExecutor(1) as killer:
        killed = killer.submit(kill_once_busy)
        there = run(LONG, scheduler=cluster.client, **options)
        killed.result(0)
    assert worker.wait() == -signal.SIGKILL
    assert_same(there, run(LONG, **options))


@pytest.mark.parametrize("engine", ["native", "interpreter"])
def test_ctrl_c_leaves_no_task(cluster, engine):
    """A few particles make each batch far longer than the wait for it to stop."""
    text = """(defquery q [] (let [m (if (sample (flip 0.002)) 900000 1)]
                (loop [n 0 x 0] (if (< n m) (recur (inc n) (sample (normal (sin x) 1))) x))))"""
    options = ["--particles", "1e9", "--opt", "none", "--method", "importance", "--engine", engine]
    (model := cluster.folder / "long.clj").write_text(text)
    with started(BIN / "ppc", "run", model, *options, "--scheduler", cluster.address, stderr=subprocess.PIPE) as client:
        until(lambda: sum(map(len, cluster.client.processing().values())) > 2)
        time.sleep(0.5)
        os.kill(client.pid, signal.SIGINT)
        assert (client.wait(5), client.stderr.read()) == (130, b"interrupted\n")
    until(cluster.is_idle, 5)


@pytest.mark.parametrize("address", ["", "127.0.0.1", ":8786", "127.0.0.1:port", "127.0.0.1:70000", 8786])
def test_a_bad_address_is_refused(address):
    with pytest.raises(ppc.Error, match="address"):
        run("1", scheduler=address)


@pytest.mark.parametrize("is_listening", [False, True])
def test_an_unreachable_scheduler_is_an_error(is_listening):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        if is_listening:
            taken.listen()
        address = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
        command = [BIN / "ppc", "run", PROGRAMS / "static.clj", "--scheduler", address]
        done = subprocess.run(command, capture_output=True, text=True, timeout=15)
    assert done.returncode == 1 and done.stderr.startswith(f"error: no Dask scheduler answers at {address};")
    assert len(done.stderr.splitlines()) == 1


def test_a_cluster_that_cannot_work_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("ppc.parallel.cluster._SECONDS_FOR_FIRST_WORKER", 0.2)
    monkeypatch.setattr("ppc.parallel.cluster._SECONDS_FOR_NEW_WORKER", 0.2)
    (info := tmp_path / "ppc_lang-0.0.1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ppc-lang\nVersion: 0.0.1\n")
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path)
        with pytest.raises(ppc.Error, match="has no workers"):
            run("1", scheduler=cluster.address)
        (worker,) = cluster.add(1, PYTHONPATH=str(tmp_path))
        with pytest.raises(ppc.Error, match=f"has ppc 0.0.1; install version {version('ppc-lang')}"):
            run("1", scheduler=cluster.address)
        (info / "METADATA").write_text(f"Name: ppc-lang\nVersion: {version('ppc-lang')}\n")

        def kill_with_results(*_):
            until(lambda: worker.poll() is not None or cluster.jobs_done().sum() > 3)
            worker.kill()
            worker.wait()

        with pytest.raises(ppc.Error, match=r"^error: .* has no workers"):
            run(LONG, particles=1e9, method="importance", scheduler=cluster.address, progress=kill_with_results)
