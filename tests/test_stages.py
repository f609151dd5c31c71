"""A stage that breaks does not cost the answer, and `--opt none` uses no closed form."""

import logging
import pkgutil

import pytest
from click.testing import CliRunner
from scipy import stats
from support import assert_near, run

import ppc
from ppc.runtime.delayed.graph import Graph
from ppc.shell.cli import cli

# Each has a result whose mean is 0.5.
GAUSSIAN = "(let [x (sample (normal 0 1))] (observe (normal x 1) 1) x)"
FINITE = "(let [n (sample (binomial 2 0.5))] (observe (flip (if (= n 2) 0 (/ (- 2 n) 2))) true) n)"
CURVED = "(let [x (sample (laplace 0.5 1))] (observe (normal (abs (- x 0.5)) 1) 1) x)"
BRANCHING = f"(if (sample (flip 0.5)) {GAUSSIAN} (loop [] (if (sample (flip 0.5)) (recur) {GAUSSIAN})))"
RECURSIVE = "((fn depth [] (if (sample (flip 1/3)) (inc (depth)) 0)))"
SHARP = "(let [xs (repeatedly 5 #(sample (laplace 0 1)))] (doseq [x xs] (observe (normal x 1e-4) 0.5)) (first xs))"

FAULTS = [
    ("compiler.gaussian.recorder:Recorder.sample", "solving with arrays", GAUSSIAN, {}),
    ("compiler.static.specialiser:Specialiser.sample", "solving", GAUSSIAN, {}),
    ("compiler.static.residual:Residual.lift", "rewriting", CURVED, {}),
    ("compiler.summing.summer:Summer.draw", "summing", FINITE, {}),
    ("inference.finite.answers:Closed.answer", "summing", FINITE, {}),
    ("inference.quadrature.machine:Machine.draw", "quadrature", CURVED, {"particles": None}),
    ("runtime.delayed.machine:Delaying.observe_gaussian", "the planned run", BRANCHING, {"method": "importance"}),
    ("compiler.native.particles:_Opening.whole_query", "tracing", CURVED, {"particles": 3e6}),
    ("compiler.native.kernel:Kernel.__init__", "the vector kernel", CURVED, {"particles": 3e6}),
    ("compiler.native.kernel:Kernel.simulate", "a native kernel", CURVED, {"particles": 3e6}),
    ("compiler.scalar.kernel:ScalarKernel.__init__", "the scalar kernel", RECURSIVE, {"particles": 1e6}),
    (
        "inference.hmc.smooth:Smooth.__init__",
        "tracing for gradients",
        CURVED,
        {"method": "tempered", "particles": 500},
    ),
]


@pytest.fixture
def broken(monkeypatch, internal_errors_fail):
    logging.getLogger("ppc").removeHandler(internal_errors_fail)

    def fail(*args, **options):
        raise KeyError("a fault that no stage expects")

    def breaking(target):
        owner, _, name = target.rpartition(".")
        monkeypatch.setattr(pkgutil.resolve_name(f"ppc.{owner}"), name, fail)

    return breaking


@pytest.mark.parametrize(("target", "stage", "text", "options"), FAULTS, ids=[each[0] for each in FAULTS])
def test_the_answer_comes_without_a_stage_that_breaks(broken, caplog, target, stage, text, options):
    broken(target)
    result = run(text, **options)
    assert f"internal error in {stage} (KeyError" in caplog.text
    assert result.reliable
    assert_near(result["result"].mean, result["result"].mcse, 0.5)


def test_tempering_that_breaks_leaves_the_answer_to_moves_on_traces(broken, caplog):
    broken("inference.hmc.target:Hamiltonian.__init__")
    result = run(SHARP, particles=1_000)
    assert result.method == "lmh"
    assert_near(result["result"].mean, result["result"].mcse, 0.5)
    assert "internal error in tempering" in caplog.text


def test_compiling_prints_the_source_if_rewriting_breaks(broken):
    broken("compiler.static.specialiser:Specialiser.sample")
    assert "observe" in ppc.compile(f"(defquery q {GAUSSIAN})").source


def test_a_fault_in_the_interpreter_is_one_line(broken, caplog):
    broken("runtime.batch:Batch.normal")
    done = CliRunner().invoke(cli, ["eval", "(sample (normal 0 1))"], catch_exceptions=False)
    assert done.exit_code == 1
    assert "error: internal error (KeyError" in caplog.text


@pytest.fixture
def no_closed_forms(monkeypatch):
    monkeypatch.setattr(Graph, "assign", lambda *_: pytest.fail("a draw was delayed"))


@pytest.mark.parametrize("method", ["auto", "quadrature", "importance", "smc", "tempered", "lmh"])
def test_opt_none_delays_nothing(no_closed_forms, method):
    text = "(let [on (sample (flip 0.5)) x (sample (normal 0 1))] (observe (normal x (if on 1 2)) 1) x)"
    result = run(text, opt="none", method=method, particles=None, ess=500)
    evidences = stats.norm.pdf(1, 0, [2**0.5, 5**0.5])
    assert not result.exact
    assert_near(result["result"].mean, result["result"].mcse + 1e-6, evidences @ [0.5, 0.2] / evidences.sum())


def test_opt_none_integrates_over_a_draw_that_is_only_returned(no_closed_forms):
    text = "(vec (repeatedly 4 #(sample (gamma 2 1))))"
    with pytest.raises(ppc.Error, match="more than 3 continuous dimensions"):
        run(text, opt="none", method="quadrature", particles=None)


@pytest.mark.parametrize("options", [{"method": "gibbs"}, {"method": "bp"}, {"map": True}], ids=str)
def test_opt_none_keeps_conjugate_variables_out_of_factor_graphs(no_closed_forms, options):
    assert run(FINITE, opt="none", particles=None, **options).values
    text = "(let [on (sample (flip 0.5)) p (sample (beta 1 2))] (observe (flip p) on) on)"
    with pytest.raises(ppc.Error, match="not a finite model"):
        run(text, opt="none", particles=None, **options)
