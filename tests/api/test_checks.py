"""--prior, --checks and chains, against closed forms and sums on a grid."""

import csv
import json
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import special, stats
from support import FALSE_ALARM_RATE, assert_near, assert_right, run

import ppc
from ppc.grammar.values import vector
from ppc.runtime.batch import Batch
from ppc.runtime.context import Context
from ppc.runtime.engine import Sample
from ppc.runtime.islands import Layout
from ppc.runtime.ops import Kind
from ppc.runtime.results.chains import moderated
from ppc.runtime.results.estimation import from_summary
from ppc.runtime.results.summary import Summary, summarise
from ppc.shell.cli import cli

YS = np.random.default_rng(1).normal(1, 1, 12).round(2)
GRID = np.linspace(-4, 6, 2001)[:, None]
NORMAL = stats.norm.logpdf(YS, GRID)
MIXED = np.logaddexp(np.log(0.3) + stats.norm.logpdf(YS), np.log(0.7) + NORMAL)
LOOP = "(doseq [y ys] (observe (normal m 1) y))"
ARMS = "(doseq [y ys] (if (sample (flip 0.3)) (observe (normal 0 1) y) (observe (normal m 1) y)))"
UNTRACED = "(doseq [y ys] (store :last y) (observe (normal m 1) y))"


def level(body, **options):
    text = f"(defquery q [ys] (let [m (sample (normal 0 1))] {body} {{:m m}}))"
    return run(text, data={"ys": YS}, **{"particles": None, **options})


@pytest.fixture(scope="module")
def az():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("arviz")


@pytest.mark.parametrize(
    ("body", "logs", "method", "options"),
    [
        ("(observe (normal m 1) ys) (condition (> m -9))", NORMAL, "quadrature", {}),
        (LOOP, NORMAL, "exact", {}),
        (ARMS, MIXED, "importance", {"opt": "none", "engine": "interpreter"}),
        (LOOP, NORMAL, "importance", {"opt": "none", "engine": "interpreter"}),
        (UNTRACED, NORMAL, "smc", {"opt": "none", "engine": "interpreter"}),
        pytest.param(LOOP, NORMAL, "tempered", {"opt": "none"}, marks=pytest.mark.thorough),
        pytest.param(LOOP, NORMAL, "lmh", {"opt": "none"}, marks=pytest.mark.thorough),
    ],
    ids=["sequence", "solved", "summed", "sampled", "untraced", "tempered", "lmh"],
)
def test_loo_agrees_with_leaving_each_out(az, body, logs, method, options):
    result = level(body, checks=True, method=method, **options)
    assert list(result.values) == ["m"]
    joint = stats.norm.logpdf(GRID) + logs.sum(axis=1, keepdims=True)
    truth = special.logsumexp(joint) - special.logsumexp(joint - logs, axis=0)
    data = result.to_arviz()
    assert np.abs(az.loo(data, pointwise=True).loo_i.values - truth).max() < 0.06
    (name,) = data.observed_data
    assert (data.observed_data[name] == YS).all() and data.posterior.sizes["chain"] == 4
    if logs is NORMAL:
        m = data.posterior["m"].values[..., None]
        assert np.allclose(data.log_likelihood[name], stats.norm.logpdf(YS, m))
        noise = (data.posterior_predictive[name].values - m)[:, ::10].ravel()
        assert stats.kstest(noise, stats.norm.cdf).pvalue > FALSE_ALARM_RATE


def test_a_label_that_serves_a_whole_sequence_is_not_summed_into_its_items():
    text = "(defquery q [rows] (doseq [ys rows] (observe (normal (if (sample (flip 0.5)) 9 0) 1) ys)))"
    found = run(text, data={"rows": [[9, 9], [0, 0]]}, particles=None, checks=True).checks().observed["rows"]
    assert np.allclose(found.log_densities, stats.norm.logpdf(0)) and found.values.tolist() == [9, 9, 0, 0]


def test_flat_priors():
    result = run("(let [m (sample (flat))] (observe (normal m 1) [1 3]) m)", particles=None, checks=True)
    first = result.checks().observed["observed"].replicates[:, 0]
    assert stats.kstest(first, stats.norm(2, 1.5**0.5).cdf).pvalue > FALSE_ALARM_RATE


def test_states_that_are_not_returned_are_drawn_for_the_checks():
    text = """(defquery q [ys]
                (reduce (fn [x y] (let [x (sample (normal x 1))] (observe (normal x 1) y) x)) 0 ys) 1)"""
    prior = np.minimum.outer(*[np.arange(1.0, 13)] * 2)
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.eye(12))
    replicates = run(text, data={"ys": YS}, particles=None, checks=True).checks().observed["ys"].replicates
    for found, mean, variance in zip(replicates.T, covariance @ YS, covariance.diagonal() + 1, strict=True):
        assert_near(found.mean(), (variance / len(found)) ** 0.5, mean)


def test_names_categories_and_what_cannot_be_checked(az, tmp_path, caplog):
    text = """(defquery q [rows xs]
                (let [w (sample (beta 1 1)) n (sample (uniform-discrete 1 3))]
                  (doseq [row rows] (observe (categorical [[:u w] [:v (- 1 w)]]) (:kind row)))
                  (doseq [row rows] (observe (flip w) (:won row)))
                  (doseq [x (take n xs)] (observe (normal 0 1) x))
                  {:w w}))"""
    result = run(text, data="{:rows [{:kind :u :won true} {:kind :u :won false}] :xs [1 2]}", checks=True)
    assert "xs is not checked, as the number of its observations is random" in caplog.text
    kind = result.checks().observed["kind"]
    assert (kind.labels, kind.values.tolist()) == ([":u", ":v"], [0, 0])
    assert_near(kind.replicates[:, 0].mean(), 0.5 / len(kind.replicates) ** 0.5, 1 / 3)
    assert json.loads(result.to_json())["checks"].keys() == {"kind", "won"}
    result.save_draws(tmp_path / "d.nc")
    logs = az.from_netcdf(tmp_path / "d.nc").log_likelihood["all"]
    assert logs["observation"].values.tolist() == ["kind[0]", "kind[1]", "won[0]", "won[1]"]
    result.save_draws(tmp_path / "d.csv", 8)
    row = next(csv.DictReader((tmp_path / "d.csv").read_text().splitlines()))
    assert row["kind.replicate[0]"] in kind.labels
    assert float(row["won.log-lik[0]"]) == pytest.approx(np.log(float(row["w"])))


def test_the_plot_has_the_data():
    pytest.importorskip("matplotlib")
    panels = level(LOOP, checks=True).plot().axes
    assert [each.get_title() for each in panels] == ["m", "ys: data and replicates", "ys: each observation"]
    assert (panels[2].lines[-1].get_ydata() == YS).all()


def test_the_prior_ignores_every_weight_but_those_of_inner_queries():
    text = """(defn weigh [m] (factor (* 9 m)) (observe (normal 0 (- (abs m))) 1))
              (defquery q [] (let [m (sample (normal 2 1))] (weigh m) (mapv observe [(normal m 1)] [9]) m))"""
    assert_right(run(text, prior=True), 0.0, result=2)
    text = """(defquery inner [] (let [a (sample (bernoulli 0.5))] (observe (flip (+ 0.1 (* 0.8 a))) true) a))
              (defquery q [] (let [a (sample ((conditional inner)))] (observe (normal a 0.1) 0) a))"""
    assert_right(ppc.compile(text, query="q").run(prior=True, seed=1, particles=2_000), result=0.9)


def test_prior_replicates(az):
    data = level(LOOP, prior=True, checks=True).to_arviz()
    assert "posterior" not in data and "log_likelihood" not in data
    first = data.prior_predictive["ys"].values[..., 0].ravel()
    assert stats.kstest(first, stats.norm(0, 2**0.5).cdf).pvalue > FALSE_ALARM_RATE


def test_a_network_has_a_prior_and_no_checks():
    model = ppc.compile("BAYES 1 2 1 1 0 2 0.25 0.75", observe={"x0": 0})
    assert list(next(iter(model.run(prior=True).values.values())).probabilities.values()) == pytest.approx([0.25, 0.75])
    with pytest.raises(ppc.Error, match="is for programs"):
        model.run(checks=True)


@pytest.mark.parametrize("options", [["--prior", "--rows", "r.csv"], ["--checks", "--map"]])
def test_options_that_do_not_go_together(options):
    assert CliRunner().invoke(cli, ["run", "m.clj", *options]).exit_code == 2


def test_chains_keep_their_order_across_batches_and_give_arvizs_rhat(az):
    generator, summary = np.random.default_rng(1), Summary()
    stuck = generator.normal(size=(64, 1)) + generator.normal(size=(64, 40))
    for batch, part in enumerate(np.split(stuck, 2, axis=1)):
        machine, layout = Batch(Context(), Layout(part.size), generator), Layout(part.size, 1, 64)
        outcome = vector([machine.column(part.ravel(), Kind.FLOAT), None])
        sample = Sample(machine.place, outcome, np.ones(part.size), 0.0, layout.group_starts, 0.0, True)
        summary.absorb(summarise(sample, layout, None, batch, 0.5, sweeps=20))
    found = from_summary(summary, "tempered", "native")
    draws = found.draws(stuck.size)
    assert (draws["result"][draws.order] == stuck.ravel()).all()
    assert found.values["result"].rhat == pytest.approx(az.rhat(stuck.reshape(4, -1), method="split"), abs=0.002)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "forecast", ["(sample (normal m 1))", "((fn f [x] (if (sample (flip 0.8)) x (+ (f x) (f 0)))) m)"]
)
def test_moves_report_ess_and_rhat_also_for_a_forecast(forecast):
    text = f"""(let [m (sample (normal 0 9)) xs (repeatedly 6 #(sample (laplace m 1)))]
                 (factor (reduce + (map #(* -1000 (- % 1) (- % 1)) xs)))
                 {{:m m :next {forecast}}})"""
    result = run(text, particles=None)
    assert result.method == "tempered" and result.to_arviz().posterior.sizes["chain"] == 4
    for value in json.loads(result.to_json())["values"].values():
        assert value["ess"] > 1_000 and 1 <= value["rhat"] < 1.01


def test_the_least_of_many_effective_sizes_is_steady_and_a_slow_value_stays_slow():
    luck = np.random.default_rng(1).chisquare(63, 400) / 63
    assert (4_000 / luck).min() < 2_900 < 3_400 < moderated(4_000 / luck, 63).min() < 4_000
    assert moderated(np.append(4_000 / luck, 1_000), 63)[-1] == pytest.approx(1_000, rel=0.05)
