"""The Python interface: new data, and several threads."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats
from support import assert_right

import ppc

ROBUST = """(defquery q [ys scale]
              (let [m (sample (laplace 0 2.5))] (doseq [y ys] (observe (laplace m scale) y)) m))"""


def test_new_data_reuses_the_machine_code(tmp_path, monkeypatch):
    monkeypatch.setenv("PPC_CACHE_DIR", str(tmp_path))
    model, generator, kernels = ppc.compile(ROBUST), np.random.default_rng(0), []
    grid = np.linspace(-8, 8, 4_001)
    for size, scale in ((300, 9.7), (411, 12.3)):
        ys = generator.laplace(1, scale, size)
        result = model.run(data={"ys": ys, "scale": scale}, method="importance", engine="native", seed=1, ess=1000)
        logs = stats.laplace.logpdf(grid, 0, 2.5) + stats.laplace.logpdf(ys[:, None], grid, scale).sum(0)
        weights = np.exp(logs - logs.max())
        assert_right(result, logs.max() + np.log(weights.sum() * 0.004), result=weights @ grid / weights.sum())
        kernels.append(set(tmp_path.iterdir()))
    assert kernels[0] and kernels[0] == kernels[1]


def test_with_data_replaces_some_names_and_leaves_the_first_model_alone():
    text = "(defquery q [y sd] (let [m (sample (normal 0 1))] (observe (normal m sd) y) m))"
    first = ppc.compile(text, data={"y": 2.0, "sd": 1.0})
    source = first.source
    second = first.with_data({"y": 4.0})
    assert [each.run()["result"].mean for each in (first, second)] == pytest.approx([1.0, 2.0])
    assert first.source == source != second.source
    with pytest.raises(ppc.Error, match="binds nothing"):
        first.with_data({"z": 1})


def test_a_network_takes_new_evidence():
    text = """network n {} variable a { type discrete [2] {x, y}; } variable b { type discrete [2] {x, y}; }
              probability (a) { table 0.25, 0.75; } probability (b | a) { (x) 0.5, 0.5; (y) 0.1, 0.9; }"""
    model = ppc.compile(text, observe={"b": "x"})
    chances = [model.run(data=data)["a"].probabilities["x"] for data in ({"b": "y"}, {"b": None}, None)]
    assert chances == pytest.approx([0.125 / 0.8, 0.25, 0.125 / 0.2])


def test_threads_that_share_a_model_get_the_answers_of_one_thread():
    data = [None, None, {"scale": 4.5}, {"ys": np.linspace(0, 3, 70)}]

    def answers(mapper):
        model = ppc.compile(ROBUST, data={"ys": np.linspace(-1, 2, 60), "scale": 3.5})
        run = lambda at: model.run(data=data[at % 4], seed=at, particles=4096, engine="native")
        return [(each.log_evidence, each["result"].mean) for each in mapper(run, range(8))]

    with ThreadPoolExecutor(8) as pool:
        assert answers(pool.map) == answers(map)


def test_threads_and_processes_may_fill_an_empty_cache_together(tmp_path, monkeypatch):
    monkeypatch.setenv("PPC_CACHE_DIR", str(tmp_path))
    script = """if True:
        import ppc
        from concurrent.futures import ThreadPoolExecutor
        text = "(defquery q (let [m (sample (laplace 0 1))] (observe (laplace m 1) 1) (sample (gamma (+ 2 (abs m)) 1))))"
        run = lambda _: ppc.compile(text).run(seed=1, particles=2**16, engine="native").log_evidence
        print(*set(ThreadPoolExecutor(4).map(run, range(4))))
    """
    runs = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = (each.communicate()[0] for each in runs)
    assert first == second and float(first) == pytest.approx(np.log(0.5 / np.e), abs=0.03)
    assert {each.suffix for each in tmp_path.iterdir()} == {".kernel"}


def test_run_takes_the_command_lines_file_options(tmp_path):
    model = ppc.compile("(defquery q (sample (flip 0.5)))")
    model.run(draws=tmp_path / "draws.csv")
    assert len((tmp_path / "draws.csv").read_text().splitlines()) == 4_001
    with pytest.raises(ppc.Error, match="must end in"):
        model.run(plot=tmp_path / "plot.txt")


def test_a_misspelt_name_cannot_pair_new_rows_with_old_ones(caplog):
    model = ppc.compile("(defquery q [xs ys] (dot xs ys))", data={"xs": [1, 2], "ys": [3, 4]})
    with pytest.raises(ppc.Error, match="has yy, which nothing uses, while ys would keep"):
        model.run(data={"xs": [5, 6], "yy": [7, 8]})
    assert model.run(data={"xs": [5, 6], "ys": [7, 8], "id": 1})["result"].mean == 83
    assert "unused key id" in caplog.text


def test_draws_do_not_overwrite_the_data(tmp_path):
    (file := tmp_path / "ys.csv").write_text("ys\n1\n2\n")
    with pytest.raises(ppc.Error, match="which is an input"):
        ppc.compile("(defquery q [ys] (sample (normal (first ys) 1)))", data=file).run(draws=file)
    assert file.read_text() == "ys\n1\n2\n"
