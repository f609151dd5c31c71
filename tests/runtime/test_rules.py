"""Every rule keeps the joint density: prior x likelihood = marginal x posterior."""

import numpy as np
import pytest
from scipy import integrate, stats
from support import ENGINES, assert_agree, assert_right, run

import ppc
from ppc.runtime.delayed.machine import GAUSSIAN_RULE
from ppc.runtime.delayed.rules import RULES

# A prior, a likelihood of x, a datum, and some points of the prior's support.
CHANCES, RATES, SIMPLEXES = ["0.2", "0.7"], ["0.3", "2.5"], ["[0.2 0.3 0.5]", "[0.6 0.1 0.3]"]
CASES = {
    "normal-normal": ("(normal 1 2)", "(normal (- (* 3 x) 1) 0.5)", "2", RATES),
    "beta-flip": ("(beta 2 3)", "(flip x)", "false", CHANCES),
    "beta-bernoulli": ("(uniform-continuous 0 1)", "(bernoulli x)", "1", CHANCES),
    "beta-binomial": ("(beta 0.5 3)", "(binomial 7 x)", "2", CHANCES),
    "beta-geometric": ("(beta 6 3)", "(geometric x)", "4", CHANCES),
    "beta-negative-binomial": ("(beta 7 3)", "(negative-binomial 2.5 x)", "4", CHANCES),
    "gamma-poisson": ("(exponential 2)", "(poisson (* 1.5 x))", "3", RATES),
    "gamma-exponential": ("(chi-squared 12)", "(exponential (/ x 4))", "0.7", RATES),
    "gamma-gamma": ("(gamma 6 3)", "(gamma 4 (* x 2))", "0.7", RATES),
    "gamma-normal": ("(gamma 5 3)", "(normal 1 (/ 2 (sqrt x)))", "-0.5", RATES),
    "dirichlet-discrete": ("(dirichlet [1 2 0.5])", "(discrete x)", "2", SIMPLEXES),
    "dirichlet-categorical": ("(dirichlet [1 2 0.5])", "(categorical (zipmap [:a :b :c] x))", ":b", SIMPLEXES),
    "dirichlet-multinomial": ("(dirichlet [1 2 0.5])", "(multinomial 5 x)", "[2 0 3]", SIMPLEXES),
    "wishart-mvn": ("(wishart 8 [[2 0.5] [0.5 1]])", "(mvn [1 0] (inverse x))", "[0.5 2]", ["[[1 0] [0 2]]", "[[3 1] [1 1]]"]),
}  # fmt: skip


def test_every_rule_has_a_case():
    assert set(CASES) == {GAUSSIAN_RULE, *(rule.name for rule in RULES)}


@pytest.mark.parametrize("name", CASES)
def test_rule_keeps_the_joint_density(name):
    prior, likelihood, datum, points = CASES[name]
    model = ppc.compile(f"(defquery q (let [x (sample {prior})] (observe {likelihood} {datum}) x))")
    assert f"solved by {name}" in model.explain()
    compiled = " ".join(model.source.split())
    marginal = float(compiled.split(":log-evidence ")[1].split("}")[0])
    posterior = ppc.evaluate(compiled.partition(" q ")[2].replace("(sample", "(identity")[:-1])
    for x in points:
        before = ppc.evaluate(f"(let [x {x}] (+ (observe* {prior} x) (observe* {likelihood} {datum})))")
        assert marginal + float(ppc.evaluate(f"(observe* {posterior} {x})")) == pytest.approx(float(before), rel=1e-10)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", CASES)
def test_rule_at_run_time_behind_branches(name, engine):
    prior, likelihood, datum, _ = CASES[name]
    text = f"""(let [x (sample {prior})]
                 (when (sample (flip 0.5)) (observe {likelihood} {datum}))
                 (when (sample (flip 0.3)) (factor (- (abs (sin (esum x))))))
                 [(sample {likelihood}) x])"""
    assert_agree(
        run(text, opt="dynamic", engine=engine), run(text, opt="none", engine="interpreter", particles=100_000)
    )


@pytest.mark.parametrize(
    ("prior", "distribution", "likelihood", "density"),
    [
        ("(beta 2 3)", stats.beta(2, 3), "(flip (* 0.5 x)) false", lambda x: 1 - x / 2),
        ("(uniform-continuous 0 0.5)", stats.uniform(0, 0.5), "(flip x) true", lambda x: x),
        ("(gamma 2 1)", stats.gamma(2), "(normal 0 x) 1", lambda x: stats.norm.pdf(1, 0, x)),
        ("(gamma 2 1)", stats.gamma(2), "(gamma x x) 1", lambda x: stats.gamma.pdf(1, x, scale=1 / x)),
        ("(gamma 2 1)", stats.gamma(2), "(normal x (/ 1 (sqrt x))) 1", lambda x: stats.norm.pdf(1, x, x**-0.5)),
        ("(gamma 2 1)", stats.gamma(2), "(poisson (+ x 1)) 1", lambda x: stats.poisson.pmf(1, x + 1)),
        ("(gamma 2 1)", stats.gamma(2), "(exponential x) x", lambda x: x * np.exp(-x * x)),
        ("(normal 0 1)", stats.norm(), "(normal (* x x) 1) 1", lambda x: stats.norm.pdf(1, x * x)),
        ("(normal 0 1)", stats.norm(), "(normal x (exp (/ x 4))) 1", lambda x: stats.norm.pdf(1, x, np.exp(x / 4))),
    ],
)
@pytest.mark.parametrize("opt", ["static", "dynamic"])
def test_what_only_looks_conjugate(prior, distribution, likelihood, density, opt):
    mass, first = (
        integrate.quad(lambda x, k=k: x**k * distribution.pdf(x) * density(x), *distribution.ppf([1e-12, 1 - 1e-12]))[0]
        for k in (0, 1)
    )
    assert_right(
        run(f"(let [x (sample {prior})] (observe {likelihood}) x)", opt=opt), np.log(mass), result=first / mass
    )


def test_normal_inverse_gamma_regression_is_exact():
    generator = np.random.default_rng(0)
    xs, ys = generator.normal(size=(40, 3)), generator.normal(size=40)
    text = """(defquery q [xs ys]
                (let [variance (sample (inverse-gamma 3 2))
                      w (repeatedly 3 #(sample (normal 0 (sqrt (* 4 variance)))))]
                  (map (fn [x y] (observe (normal (dot x w) (sqrt variance)) y)) xs ys)
                  {:w w :variance variance}))"""
    result = run(text, data={"xs": xs, "ys": ys})
    spread = np.eye(40) + 4 * xs @ xs.T
    variance = (2 + ys @ np.linalg.solve(spread, ys) / 2) / (3 + 20 - 1)
    covariance = np.linalg.inv(np.eye(3) / 4 + xs.T @ xs)
    assert result.exact
    assert result.log_evidence == pytest.approx(stats.multivariate_t(shape=spread * 2 / 3, df=6).logpdf(ys))
    assert result["variance"].mean == pytest.approx(variance)
    assert [result[f"w[{at}]"].mean for at in range(3)] == pytest.approx(covariance @ xs.T @ ys)
    assert [result[f"w[{at}]"].sd for at in range(3)] == pytest.approx(np.sqrt(variance * covariance.diagonal()))


@pytest.mark.parametrize("opt", ["auto", "dynamic"])
def test_tiny_shapes(opt):
    result = run("(let [p (sample (beta 1e-8 1e-8))] (observe (binomial 3 p) 3) p)", opt=opt)
    assert [result.log_evidence, result["result"].mean] == pytest.approx([np.log(0.5), 1], abs=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "(let [s (sample (normal 10 1)) m (sample (normal 0 1))] (observe (normal m s) 1) m)",
        "(let [w (sample (wishart 5 [[1 0] [0 1]])) m (sample (mvn [0 0] (inverse w)))] (observe (mvn m (inverse w)) [1 2]) m)",
        "(let [w (sample (wishart 5 [[1 0] [0 1]]))] (observe (mvn [(log (sample (gamma 9 9))) 0] (inverse w)) [1 2]) w)",
        "(let [r (sample (normal 10 1)) t (sample (gamma r 2))] (observe (poisson t) 4) t)",
        "(let [u (sample (normal 0 1)) m (sample (normal 10 1))] (observe (normal m 1) 9) (sample (uniform-continuous u m)))",
        "(let [p (sample (beta 1 1)) n (sample (poisson 10))] (observe (binomial n p) 6) [n p])",
        "(let [n (sample (poisson 2))] (doseq [y [0 0 0 3]] (observe (poisson n) y)) (/ 1 n))",
        """(do (store :x (sample (normal 0 1)))
               (dotimes [_ (sample (poisson 2))] (store :x (sample (normal (retrieve :x) 1))) (observe (normal (retrieve :x) 1) 1))
               (retrieve :x))""",
    ],
)
def test_parameters_that_are_themselves_drawn(body):
    reference = run(body, opt="none", particles=100_000, seed=2)
    assert_agree(run(ppc.compile(f"(defquery q [] {body})").source, opt="none"), reference)
    assert_agree(run(body, opt="dynamic", engine="native"), reference)


@pytest.mark.parametrize("opt", ["static", "dynamic"])
def test_a_scale_that_can_be_negative_is_an_error_at_its_place(opt):
    with pytest.raises(ppc.Error, match=r"but got -\d") as caught:
        run("(let [s (+ 1 (sample (normal 0 1))) m (sample (normal 0 1))]\n(observe (normal m s) 1) m)", opt=opt)
    assert caught.value.span.line == 2


def test_extreme_shapes_keep_their_digits():
    evidence = lambda prior, observations: run(f"(let [p (sample {prior})] {observations})").log_evidence
    assert evidence("(beta 1e15 1e15)", "(observe (binomial 10 p) 5)") == pytest.approx(stats.binom.logpmf(5, 10, 0.5))
    assert evidence("(gamma 1e15 1e15)", "(observe (poisson p) 3)") == pytest.approx(stats.poisson.logpmf(3, 1))
    both_sides = "(observe (flip p) true) (observe (flip p) false)"
    assert evidence("(beta 1e-17 1e-17)", both_sides) == pytest.approx(np.log(0.5e-17))
    root = run("(let [t (sample (gamma 1 1))] (observe (poisson (* 1e7 t)) 20000000) (sqrt t))")["result"]
    assert root.sd == pytest.approx(0.5 / 1e7**0.5, rel=1e-6)


def test_a_covariance_that_is_a_multiple_of_one_variable():
    text = """(let [v (sample (inverse-gamma 3 2)) w (sample (mvn [0 0] (mul v [[2 1] [1 1]])))]
                (observe (normal (dot w [1 2]) (sqrt v)) 1)
                w)"""
    result = run(text)
    assert result.exact
    assert result.log_evidence == pytest.approx(stats.t.logpdf(1, 6, scale=(11 * 2 / 3) ** 0.5))
    assert [value.mean for value in result.values.values()] == pytest.approx([4 / 11, 3 / 11])


def test_coins_are_counted_without_data():
    text = ppc.compile("(defquery q [ys] (let [p (sample (beta 1 1))] (doseq [y ys] (observe (flip p) y)) p))").source
    assert run(text, data={"ys": [True, True, False]}, opt="none").log_evidence == pytest.approx(np.log(1 / 12))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_precision_that_only_one_branch_shares(engine):
    text = """(let [tau (sample (gamma 6 3))
                    x (if (sample (flip 0.5)) (sample (normal 0 (/ 1 (sqrt tau)))) 0.0)]
                (observe (normal x 0.5) 1)
                x)"""

    def slab(power):
        return stats.gamma(6, scale=1 / 3).expect(
            lambda tau: stats.norm.pdf(1, 0, (1 / tau + 0.25) ** 0.5) / (1 + tau / 4) ** power
        )

    total = slab(0) + stats.norm.pdf(1, 0, 0.5)
    assert_right(run(text, opt="dynamic", engine=engine), log_evidence=np.log(total / 2), result=slab(1) / total)


@pytest.mark.parametrize("sd", ["1", "(/ 1 (sqrt tau))"])
def test_delaying_through_a_mixture_takes_work_in_proportion_to_the_data(sd):
    def work(size):
        text = f"""(defquery q []
                     (let [m (sample (normal 1 1)), tau (sample (gamma 6 3))]
                       (dotimes [i {size}]
                         (let [x (if (sample (flip 0.4)) (sample (normal 0 {sd})) (sample (normal m 1)))]
                           (observe (normal x 12) (mod i 3))))
                       m))"""
        plan, _ = ppc.compile(text)._planner.choose("dynamic", "importance", "interpreter", 100, 1)
        return plan.engines.interpreter.probe.columns

    assert work(24) < 2.5 * work(12)
