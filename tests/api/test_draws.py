"""Joint draws against closed forms, and the files, pictures and tables that are made of them."""

import csv
import io
import math
import pickle
import sys
import warnings

import numpy as np
import pytest
from scipy import integrate, stats
from support import FALSE_ALARM_RATE, assert_near, run

import ppc
from ppc.outputs.files import check_outputs

SIZE = 4_000
# Given s, which is uniform, a and b are Gaussians that the observation ties together.
TIED = """(let [s (sample (uniform-continuous 1 2)) a (sample (normal 0 s)) b (sample (normal 0 s))]
            (observe (normal (+ a b) 0.01) 3)
            {:s s :a a :b b :next (sample (normal a 0.01))})"""


def assert_follows(draws, below):
    assert stats.kstest(np.asarray(draws), below).pvalue > FALSE_ALARM_RATE


def test_quadrature_draws_what_it_had_solved_jointly():
    result = run(TIED, particles=None)
    s, a, b, following = (result.draws()[name] for name in ("s", "a", "b", "next"))
    assert result.method == "quadrature"
    grid = np.linspace(1, 2, 1001)
    mass = integrate.cumulative_trapezoid(stats.norm.pdf(3, 0, 2**0.5 * grid), initial=0)
    assert_follows(s, lambda x: np.interp(x, grid, mass / mass[-1]))
    assert_follows((a - b) / (2**0.5 * s), stats.norm.cdf)
    assert_follows(following - a, stats.norm(0, 0.01).cdf)
    assert_follows(a + b, stats.norm(3, 0.01).cdf)


def test_quadrature_draws_in_two_dimensions():
    text = "(let [[x y z] (repeatedly 3 #(sample (normal 0 1)))] (factor (* 0.5 x y)) [x y z])"
    x, y, z = run(text, method="quadrature", particles=None).draws(9_000).values()
    for draws, variance in ((x + y, 4), (x - y, 4 / 3), (z, 1)):
        assert_follows(draws, stats.norm(0, variance**0.5).cdf)
    assert len(np.unique(x)) == 9_000


@pytest.mark.parametrize(
    "options", [{"method": "quadrature", "particles": None}, {"method": "importance"}, {"method": "smc", "opt": "dynamic"}]
)  # fmt: skip
def test_kinds_and_absent_values(options):
    text = """(let [on (sample (flip 0.3)) x (sample (laplace 0 1))]
                (observe (flip (if (> x 0) 0.8 0.2)) true)
                (when on (predict :extra (* 2 x)))
                {:on on :x x :count (sample (poisson 2)) :side (if (> x 0) :right :left) :mixed (if on 1.5 "no")})"""
    draws = run(text, **options).draws()
    on, x = draws["on"], draws["x"]
    assert [draws[name].dtype for name in ("on", "x", "count", "side")] == [bool, float, np.int64, object]
    assert (draws["extra"].mask == ~on).all()
    assert (draws["extra"].compressed() == 2 * x[on]).all()
    assert draws["side"].tolist() == [":right" if each > 0 else ":left" for each in x]
    assert draws["mixed"].tolist() == [1.5 if each else '"no"' for each in on]
    for found, truth in ((on, 0.3), (x > 0, 0.8), (draws["count"], 2)):
        assert_near(draws.weights @ found.data, found.std() / SIZE**0.5, truth)


@pytest.mark.parametrize("options", [{}, {"opt": "dynamic", "method": "importance"}])
def test_answers_from_each_values_own_distribution_still_give_joint_draws(options):
    text = "(let [a (sample (normal 0 1)) b (sample (normal 0 1))] (observe (normal (+ a b) 1) 3) [a b])"
    a, b = run(text, **options).draws(300).values()
    assert_follows(a + b, stats.norm(2, (2 / 3) ** 0.5).cdf)
    assert_follows(a - b, stats.norm(0, 2**0.5).cdf)


def test_draws_of_a_circuit():
    result = run("(let [a (sample (flip 0.5)) b (sample (flip 0.5))] (observe (flip (if (or a b) 1 0)) true) [a b])")
    a, b = result.draws().values()
    assert result.exact
    assert (a | b).all()
    assert_near((a & b).mean(), 0.5 / SIZE**0.5, 1 / 3)


def test_seeds_limits_and_pickling():
    result = run(TIED, particles=None, only=["a"])
    one, same, other = (result.draws(5, seed) for seed in (None, 1, 2))
    assert list(one) == ["a"]
    assert one["a"].tolist() == same["a"].tolist() != other["a"].tolist()
    assert result.draws(1)["a"].shape == (1,)
    for count in (0, 2.5, 10**12):
        with pytest.raises(ppc.Error, match="number of draws"):
            result.draws(count)
    assert pickle.loads(pickle.dumps(result)) == result


def chain(result, item="z"):
    """A sticky chain of 80 states, under evidence that no run from the prior would meet."""
    return f"""(loop [ys [{"0 0 3 3 " * 20}] z 0 zs []]
                 (if (empty? ys) {result}
                   (let [z (sample (discrete (nth [[0.9 0.1] [0.1 0.9]] z)))]
                     (observe (normal (* 3 z) 1) (first ys))
                     (recur (rest ys) z (conj zs {item})))))"""


def test_a_circuit_draws_under_strong_evidence():
    text = chain("{:zs zs :same (= (nth zs 1) (nth zs 2)) :up (when (= z 1) :yes) :next (sample (normal (* 5 z) 2))}")
    result = run(text, particles=None)
    draws = result.draws()
    assert result.exact
    assert draws.ess == math.inf
    for at in range(80):
        chance = result[f"zs[{at}]"].mean
        assert stats.binomtest(int(draws[f"zs[{at}]"].sum()), SIZE, chance).pvalue > FALSE_ALARM_RATE
    assert (draws["same"] == (draws["zs[1]"] == draws["zs[2]"])).all()
    assert (draws["up"].mask == (draws["zs[79]"] == 0)).all()
    assert_follows(draws["next"] - 5 * draws["zs[79]"], stats.norm(0, 2).cdf)


def test_a_circuit_draws_many_values_with_distributions_of_their_own():
    text = chain("{:zs zs :n (inc (sample (poisson (+ 1 (* 9 z)))))}", "[z (sample (normal (* 3 z) 1))]")
    draws = run(text, particles=None).draws()
    first, second = (draws[f"zs[{at}][1]"] - 3 * draws[f"zs[{at}][0]"] for at in (1, 2))
    assert draws.ess == math.inf
    assert_follows(first - second, stats.norm(0, 2**0.5).cdf)
    rate = 1 + 9 * draws["zs[79][0]"]
    assert draws["n"].dtype == np.int64
    assert_near(((draws["n"] - 1 - rate) / rate**0.5).mean(), SIZE**-0.5, 0)


@pytest.mark.parametrize(
    "result", ["[x (* 2 x)]", "[x (sample (normal (* 2 x) 1e-9))]", "(map #(* % x) (range 1 300))"]
)
def test_values_that_share_a_draw_stay_joint(result):
    text = f"(let [on (sample (flip 0.5)) x (sample (normal (if on 1 0) 1))] (observe (flip (if on 0.9 0.2)) true) {result})"
    draws = run(text, particles=None).draws(50)
    assert draws["result[1]"].data == pytest.approx(2 * draws["result[0]"].data, abs=1e-7)


@pytest.mark.parametrize("method", ["auto", "bp"])
def test_draws_of_a_network(tmp_path, method):
    file = tmp_path / "or.uai"
    file.write_text("BAYES 3 2 2 2 3 1 0 1 1 3 0 1 2 2 0.5 0.5 2 0.75 0.25 8 1 0 0 1 0 1 0 1")
    try:
        result = ppc.load(file, observe={"x2": "1"}).run(method=method, seed=1)
    except ppc.Unreliable as unreliable:
        result = unreliable.result
    a, b, either = (each == "1" for each in result.draws().values())
    assert (either & (a | b)).all()
    assert_near((a & b).mean(), 0.4 / SIZE**0.5, 0.125 / 0.625)


def test_csv_keeps_text_as_text(tmp_path):
    text = """(let [x (sample (normal 0 1))]
                {"=sum(1,2)" x :weight (> x 0) :gap (when (> x 0) -1) :say (if (> x 0) "a,b" (symbol "@cmd"))})"""
    result = run(text, opt="none", particles=500)
    result.save_draws(tmp_path / "d.CSV")
    header, *rows = csv.reader((tmp_path / "d.CSV").read_text().splitlines())
    assert header == ["weight", "'=sum(1,2)", "weight'", "gap", "say"]
    assert [float(row[1]) for row in rows] == result.draws(500)["=sum(1,2)"].tolist()
    assert sum(float(row[0]) for row in rows) == pytest.approx(1)
    assert {(float(row[1]) > 0, *row[2:]) for row in rows} == {(True, "true", "-1", '"a,b"'), (False, "false", "", "'@cmd")}  # fmt: skip


@pytest.fixture(scope="module")
def az():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("arviz")


def test_netcdf_has_labelled_dimensions_and_only_effective_draws(az, tmp_path):
    text = """(let [x (sample (normal 0 1))]
                (observe (normal x 0.05) 1)
                {:x x :effect {"St Mary" x "b[0]" (+ x 1)} :ragged [[x x] [x]] :by-year {2021 x 2020 0.0}
                 "a/b" (> x 1) :draw (if (> x 1) :up :down) :rows [{:n 1 :s :a} {:n 2 :s :b}]})"""
    result = run(text, opt="none", method="importance", particles=5_000)
    result.save_draws(tmp_path / "d.nc")
    found = az.from_netcdf(tmp_path / "d.nc").posterior.stack(each=("chain", "draw")).transpose("each", ...)
    x = found["x"].values
    assert len(x) == round(result.ess) // 4 * 4 < 400
    assert az.ess(x[None]) < 1.3 * result.ess
    assert_near(x.mean(), 0.05 * (2 / len(x)) ** 0.5, 1 / 1.0025)
    assert (found["effect"].sel(effect_dim_0="b[0]") == x + 1).all()
    assert (found["by-year"].sel({"by-year_dim_0": 2021}) == x).all()
    assert np.isnan(found["ragged"].values[0]).tolist() == [[False, False], [False, True]]
    assert (found["a_b"] == (x > 1)).all()
    assert (np.array(found["draw'"].attrs["labels"])[found["draw'"]] == np.where(x > 1, ":up", ":down")).all()
    assert found["rows[n]"].values[0].tolist() == [1, 2]
    assert (result.to_arviz().posterior["x"].values.ravel() == x).all()


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # from ArviZ's own use of pandas
def test_arviz_compares_models_by_their_log_likelihoods(az):
    ys, fits, truths = np.random.default_rng(1).normal(0, 1, 20), {}, {}
    for sd in (1, 3):
        text = f"""(defquery q [ys] (let [m (sample (normal 0 1))]
                     (doseq [y ys] (observe (normal m {sd}) y))
                     {{:m m :log-lik (map #(observe* (normal m {sd}) %) ys)}}))"""
        fits[str(sd)] = fit = run(text, data={"ys": ys}, engine="interpreter", particles=5_000).to_arviz()
        variance = 1 / (1 + 19 / sd**2)
        truths[str(sd)] = stats.norm.logpdf(ys, variance * (ys.sum() - ys) / sd**2, (sd**2 + variance) ** 0.5).sum()
        assert list(fit.posterior.data_vars) == ["m"]
    assert list(az.compare(fits).index) == ["1", "3"]
    for name, truth in truths.items():
        found = az.loo(fits[name])
        assert_near(found.elpd if hasattr(found, "elpd") else found.elpd_loo, 0.02, truth)


def test_a_picture_has_densities_bars_and_bands(tmp_path):
    text = """(let [x (sample (normal 1 2))]
                {"$x_$" x :side (sample (flip 0.25)) :line (map #(+ x %) (range 30)) :fixed 2.5})"""
    figure = run(text, particles=None).plot(tmp_path / "p.svg")
    density, bars, band, fixed = figure.axes
    grid, heights = density.lines[0].get_data()
    assert heights == pytest.approx(np.exp(-((grid - 1) ** 2) / 8), abs=0.03)
    assert [each.get_width() for each in bars.patches] == pytest.approx([0.75, 0.25])
    assert band.lines[0].get_ydata() == pytest.approx(1 + np.arange(30))
    assert fixed.texts[0].get_text() == "always 2.5"
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_a_notebook_gets_a_picture_and_an_escaped_table():
    result = run('{"<b>" (sample (student-t 1))}', opt="none", particles=2_000)
    figure = result.plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert max(map(abs, figure.axes[0].get_xlim())) < 30
    assert "&lt;b&gt;" in result._repr_html_()
    assert "unreliable" in result._repr_html_()
    assert repr(result) == "<Result of q: 1 value, method importance, unreliable>"


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.mark.parametrize("options", [{"particles": None}, {"opt": "none"}])
def test_only_a_unicode_terminal_gets_histograms(options):
    result = run("{:x (sample (beta 1 2)) :on (sample (flip 0.5))}", **options)
    blocks = result.table(Terminal(io.BytesIO(), "utf-8")).splitlines()[1].split()[-1]
    assert blocks == "".join(sorted(blocks, reverse=True))
    assert (blocks[0], blocks[-1]) == ("█", "▁")
    assert result.table(Terminal(io.BytesIO(), "ascii")) == result.table(io.StringIO()) == str(result)
    assert str(result).isascii()


def test_outputs_are_checked_before_a_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setitem(sys.modules, "h5netcdf", None)
    check_outputs(draws=tmp_path / "d.csv")
    for option, name, message in [
        ("draws", "d.txt", "must end in .csv or .nc"),
        ("draws", "nowhere/d.csv", "no folder"),
        ("draws", "d.nc", r"pip install 'ppc-lang\[arviz\]'"),
        ("plot", "p.png", r"pip install 'ppc-lang\[plot\]'"),
    ]:
        with pytest.raises(ppc.Error, match=message):
            check_outputs(**{option: tmp_path / name})
