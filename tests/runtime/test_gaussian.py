"""The linear-Gaussian rule: proved by SymPy, and checked against dense algebra on generated programs."""

import numpy as np
import pytest
import sympy
from scipy import stats
from support import mostly_later, run

import ppc
from ppc.runtime.delayed.gaussian import reversal


def test_reversal_keeps_the_joint_density():
    x, y, mean, slope, offset = sympy.symbols("x y mean slope offset", real=True)
    prior, noise = sympy.symbols("prior noise", positive=True)
    total, gain, kept = reversal(prior, slope, noise, True)
    before = (x - mean) ** 2 / prior + (y - slope * x - offset) ** 2 / noise
    after = (y - slope * mean - offset) ** 2 / total + (x - kept * mean - gain * (y - offset)) ** 2 / (prior * kept)
    assert sympy.simplify(before - after) == 0
    assert sympy.simplify(prior * noise - total * prior * kept) == 0


def linear_program(seed):
    """A program, and the evidence, means and covariance of its results."""
    generator = np.random.default_rng(seed)
    size = generator.integers(3, 25)
    loads, offsets, lines, names, observed = np.zeros((size, size)), np.zeros(size), [], [], {}

    def combination():
        parents = generator.permutation(names)[: generator.integers(0, 4)]
        slopes, offset = generator.choice([1, -1, 0.5, 2, 0, -0.3], len(parents)), round(generator.normal(), 2)
        text = (
            f"(+ {offset} {' '.join(f'(* {slope} x{parent})' for slope, parent in zip(slopes, parents, strict=True))})"
        )
        return text, slopes @ loads[parents.astype(int)], offset + slopes @ offsets[parents.astype(int)]

    for at in range(size):
        mean, loads[at], offsets[at] = combination()
        loads[at, at] = sd = generator.choice([0.1, 1, 3])
        if at and generator.random() < 0.4:
            observed[at] = round(generator.normal(), 2)
            lines.append(f"_ (observe (normal {mean} {sd}) {observed[at]})")
        else:
            names.append(at)
            lines.append(
                f"x{at} "
                + generator.choice(
                    ["(draw {} {})", "(let [f (mem (fn [_] (draw {} {})))] (f 1) (f 1))", "(sample (normal {} {}))"]
                ).format(mean, sd)
            )
    texts, rows, centres = zip(*[combination() for _ in range(4)], strict=True)
    rows, seen, gap = np.array(rows), loads[list(observed)], np.array(list(observed.values())) - offsets[list(observed)]
    gain = rows @ seen.T @ np.linalg.inv(seen @ seen.T)
    evidence = stats.multivariate_normal(cov=seen @ seen.T).logpdf(gap) if observed else 0
    text = f"(defm draw [m s] (sample (normal m s))) (defquery q (let [{' '.join(lines)}] [{' '.join(texts)}]))"
    return text, evidence, centres + gain @ gap, (rows - gain @ seen) @ rows.T


@pytest.mark.parametrize("seed", mostly_later(range(60), 20))
def test_against_dense_algebra(seed):
    text, evidence, means, covariance = linear_program(seed)
    compiled = ppc.compile(text).source
    assert "observe" not in compiled
    # The compiled program must keep the joint distribution, which the sd of a sum shows.
    head, _, body = compiled.partition(" q")
    summed = f"{head} q (reduce + {body.rstrip().removeprefix(' []')[:-1]}))"
    assert run(summed)["result"].sd == pytest.approx(max(covariance.sum(), 0) ** 0.5, abs=1e-6)
    for result in (run(text), run(compiled), run(text, opt="dynamic", particles=10)):
        assert result.log_evidence == pytest.approx(evidence, rel=1e-8, abs=1e-8)
        assert [value.mean for value in result.values.values()] == pytest.approx(means, abs=1e-7)
        assert [value.sd**2 for value in result.values.values()] == pytest.approx(covariance.diagonal(), abs=1e-7)


LOCAL_LEVEL = {
    "centred": "(reduce (fn [x y] (let [x (sample (normal x 0.5))] (when y (observe (normal x 2) y)) x)) 0 ys)",
    "summed": "(reduce (fn [x y] (let [x (+ x (sample (normal 0 0.5)))] (when y (observe (normal x 2) y)) x)) 0 ys)",
    "chain first": """(let [xs (rest (reductions (fn [x _] (sample (normal x 0.5))) 0 ys))]
                        (map (fn [x y] (when y (observe (normal x 2) y))) xs ys)
                        (last xs))""",
    "vector": "(first (reduce (fn [x y] (let [x (sample (mvn x [[0.25]]))] (when y (observe (mvn x [[4]]) [y])) x)) [0] ys))",
}  # fmt: skip


def kalman(ys):
    mean = variance = evidence = 0
    for y in ys:
        variance += 0.25
        if y is not None:
            evidence -= 0.5 * ((y - mean) ** 2 / (variance + 4) + np.log(2 * np.pi * (variance + 4)))
            mean, variance = mean + variance / (variance + 4) * (y - mean), variance * 4 / (variance + 4)
    return pytest.approx([mean, variance**0.5, evidence], rel=1e-9)


def series(size):
    generator = np.random.default_rng(size)
    return [None if generator.random() < 0.1 else y for y in generator.normal(0, 2, size).tolist()]


def answer(result):
    return [result["result"].mean, result["result"].sd, result.log_evidence]


@pytest.mark.parametrize("size", [30, 5000])
@pytest.mark.parametrize("form", LOCAL_LEVEL)
def test_filter_is_exact_however_it_is_written(form, size):
    result = run(f"(defquery q [ys] {LOCAL_LEVEL[form]})", data={"ys": series(size)})
    assert result.exact
    assert answer(result) == kalman(series(size))


@pytest.mark.parametrize("form", ["centred", "summed"])
def test_filter_compiles_without_data_to_one_draw(form):
    compiled = ppc.compile(f"(defquery q [ys] {LOCAL_LEVEL[form]})").source
    assert compiled.count("(sample") == 1
    assert answer(run(compiled, data={"ys": series(40)})) == kalman(series(40))


def test_a_vague_prior_and_a_precise_reading():
    result = run("(let [x (sample (normal 0 1e7))] (observe (normal x 1e-3) 5.001) (observe (normal x 1e-3) 5.003) x)")
    assert [result["result"].mean, result["result"].sd] == pytest.approx([5.002, 1e-3 / 2**0.5], rel=1e-12)


@pytest.mark.parametrize("engine", ["interpreter", "native"])
def test_slopes_that_are_zero_in_some_particles(engine):
    text = "(let [x (sample (normal 0 1)) on (sample (flip 0.5))] (observe (normal (if on x 0) 1) 2) (* (if on 1 0) x))"
    on, off = stats.norm.pdf(2, 0, 2**0.5), stats.norm.pdf(2)
    result = run(text, opt="dynamic", engine=engine)
    assert result["result"].mean == pytest.approx(on / (on + off), abs=6 * result["result"].mcse)


@pytest.mark.parametrize("steps", [20, 50, 300])
def test_a_sum_whose_early_terms_have_faded(steps):
    text = f"""(let [first-x (sample (normal 5 1))
                     x (reduce (fn [x _] (+ (* 0.5 x) (sample (normal 0 1)))) first-x (range {steps}))
                     y (sample (normal x 1))]
                 (observe (normal y 1) 1)
                 [first-x x])"""
    slope, variance = 0.5**steps, 4 / 3 - 0.25**steps / 3
    expected = [5 + slope * (1 - 5 * slope) / (variance + 2), 5 * slope + variance * (1 - 5 * slope) / (variance + 2)]
    assert [value.mean for value in run(text).values.values()] == pytest.approx(expected, rel=1e-10)


def test_a_gaussian_process():
    xs = np.linspace(0, 9, 60)
    kernel, ys = np.exp(-(np.subtract.outer(xs, xs) ** 2)) + 1e-4 * np.eye(60), np.sin(xs)
    text = "(defquery q [k ys] (let [f (sample (mvn (zero-vector 60) k))] (map #(observe (normal %1 0.3) %2) f ys) f))"
    result, noisy = run(text, data={"k": kernel, "ys": ys}), kernel + 0.09 * np.eye(60)
    assert result.log_evidence == pytest.approx(stats.multivariate_normal(cov=noisy).logpdf(ys))
    assert [value.mean for value in result.values.values()] == pytest.approx(
        kernel @ np.linalg.solve(noisy, ys), abs=1e-7
    )


def test_crossed_effects():
    generator = np.random.default_rng(0)
    rows = [[int(generator.integers(12)), int(generator.integers(8)), generator.normal()] for _ in range(400)]
    text = """(defquery q [rows] (let [effect (mem (fn [& _] (sample (normal 0 1))))]
                                   (doseq [[i j y] rows] (observe (normal (+ (effect :a i) (effect :b j)) 1) y))))"""
    a, b, ys = np.array(rows).T
    covariance = np.eye(400) + np.equal.outer(a, a) + np.equal.outer(b, b)
    assert run(text, data={"rows": rows}).log_evidence == pytest.approx(
        stats.multivariate_normal(cov=covariance).logpdf(ys)
    )
