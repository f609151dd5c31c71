"""Finite variables are summed out exactly, from programs of every shape."""

import math
from pathlib import Path

import numpy as np
import pytest
from finite_programs import FiniteGenerator, every_run, marginals
from scipy import stats
from scipy.special import gammaln, logsumexp
from support import ENGINES, assert_agree, assert_right, mostly_later, run

import ppc
from ppc.compiler.summing import summer
from ppc.compiler.summing.obstacles import Obstacle
from ppc.grammar.text import pr_str
from ppc.inference.finite import summation
from ppc.runtime.delayed.machine import always


def assert_matches(result, runs):
    log_evidence, found = marginals(runs)
    assert result.exact and result.log_evidence == pytest.approx(log_evidence, abs=1e-9)
    assert result.values.keys() == found.keys()
    for name, pairs in found.items():
        present = sum(chance for _, chance in pairs)
        assert result.values[name].present == pytest.approx(present)
        if numbers := [(value, chance) for value, chance in pairs if type(value) in (int, float)]:
            mean = sum(value * chance for value, chance in numbers) / sum(chance for _, chance in numbers)
            assert result.values[name].mean == pytest.approx(mean, abs=1e-9), name
        for label, p in result.values[name].probabilities.items():
            assert p * present == pytest.approx(
                sum(chance for value, chance in pairs if pr_str(value) == label), abs=1e-9
            )


def refuse(*_):
    raise Obstacle("not in this test")


def small_program(seed):
    generator, runs = FiniteGenerator(seed), None
    while runs is None:
        runs = every_run(text := generator.program())
    return text, runs


def check_generated(seed, patch):
    text, runs = small_program(seed)
    if not runs:
        with pytest.raises(ppc.Error, match="no run survives"):
            ppc.compile(text).run(particles=100)
        return
    model = ppc.compile(text)
    assert_matches(summation.enumerated(model._query, model._context, always).answer(ppc.model.Request()), runs)
    with patch.context() as inner:
        inner.setattr(summer, "_MAX_UNROLLED", (seed % 3 and 1) or 1_000)  # so that even short loops are plates
        inner.setattr(summation, "enumerated", refuse)
        assert_matches(model.run(method="exact"), runs)
        best = model.run(map=True).log_evidence
        compiled = [model.source, ppc.compile(text.replace("(param :a 0.7) p (param :p 0.3)", "0.7 p 0.3")).source]
    assert best == pytest.approx(math.log(max(weight for weight, _ in runs)), abs=1e-9)
    for each in compiled:
        assert_matches(ppc.compile(each).run(method="exact"), runs)


@pytest.mark.parametrize("seed", mostly_later(range(25), 8))
def test_generated_programs_match_every_run(seed, monkeypatch):
    check_generated(seed, monkeypatch)


def exact(body, **data):
    result = ppc.compile(f"(defquery q [{' '.join(data)}] {body})", data=data).run(method="exact")
    assert result.exact
    return result


def forward_backward(start, moves, log_emissions):
    forward, backward = np.empty_like(log_emissions), np.zeros_like(log_emissions)
    for at, row in enumerate(log_emissions):
        forward[at] = row + (logsumexp(forward[at - 1][:, None] + np.log(moves), 0) if at else np.log(start))
    for at in reversed(range(len(log_emissions) - 1)):
        backward[at] = logsumexp(np.log(moves) + log_emissions[at + 1] + backward[at + 1], 1)
    return logsumexp(forward[-1]), np.exp(forward + backward - logsumexp(forward[-1]))


CHAINS = {
    "peek": "(rest (reduce (fn [xs y] (conj xs (step (peek xs) y))) [0] ys))",
    "subvec": "(subvec (reduce (fn [xs y] (conj xs (step (peek xs) y))) [2 1 0] ys) 3)",
    "rest": "(loop [ys ys s 0 xs []] (if (empty? ys) xs (let [s (step s (first ys))] (recur (rest ys) s (conj xs s)))))",
    "index": "(rest (loop [i 0 xs [0]] (if (< i (count ys)) (recur (inc i) (conj xs (step (nth xs i) (nth ys i)))) xs)))",
    "later": """(let [xs (rest (reductions (fn [s _] (sample (discrete (nth moves s)))) 0 ys))]
                  (map (fn [s y] (observe (normal (nth [-1 0 2] s) 1) y)) xs ys) xs)""",
}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_long_chain_matches_forward_backward(chain):
    generator = np.random.default_rng(1)
    ys, moves = generator.normal(size=250), generator.dirichlet([2, 2, 2], 3)
    step = "(fn [s y] (let [s (sample (discrete (nth moves s)))] (observe (normal (nth [-1 0 2] s) 1) y) s))"
    model = ppc.compile(f"(defquery q [ys moves] (let [step {step}] {CHAINS[chain]}))", data={"ys": ys, "moves": moves})
    log_evidence, chances = forward_backward(moves[0], moves, stats.norm.logpdf(ys[:, None], [-1, 0, 2]))
    for result in (model.run(method="exact"), ppc.compile(model.source).run(method="exact")):
        assert result.log_evidence == pytest.approx(log_evidence)
        assert [result[f"result[{at}]"].probabilities["2"] for at in range(250)] == pytest.approx(chances[:, 2])
    assert model._planner.summation.closed.circuit.size < 20 * len(ys)


def test_a_count_of_many_coins_is_binomial():
    result = exact("(reduce + (repeatedly 80 #(sample (bernoulli 0.3))))")["result"]
    assert [result.probabilities[str(k)] for k in range(81)] == pytest.approx(stats.binom.pmf(range(81), 80, 0.3))


def test_a_change_point_over_conjugate_rates():
    counts = np.array([5, 3, 6, 4, 7, 1, 0, 2, 1, 1, 0, 2])
    result = exact(
        """(let [c (sample (uniform-discrete 0 12)) a (sample (gamma 2 1)) b (sample (gamma 2 1))]
             (map (fn [t n] (observe (poisson (* 1.5 (if (< t c) a b))) n)) (range) counts) {:a a :root (sqrt a)})""",
        counts=counts,
    )
    marginal = lambda part: gammaln(2 + part.sum()) - (2 + part.sum()) * np.log(1 + 1.5 * len(part))
    logs = np.array([marginal(counts[:c]) + marginal(counts[c:]) for c in range(12)])
    logs += counts.sum() * np.log(1.5) - gammaln(counts + 1).sum() - np.log(12)
    chances = np.exp(logs - logsumexp(logs))
    distributions = stats.gamma([2 + counts[:c].sum() for c in range(12)], scale=1 / (1 + 1.5 * np.arange(12)))
    assert (result.log_evidence, result["a"].mean) == pytest.approx((logsumexp(logs), chances @ distributions.mean()))
    assert chances @ distributions.cdf(result["a"].quantiles[0.05]) == pytest.approx(0.05)
    assert result["root"].mean ** 2 + result["root"].sd ** 2 == pytest.approx(result["a"].mean)


def test_a_sum_product_network_costs_its_size_and_not_its_trees():
    def node(size, centre):
        """Its text, its evidence, and the posterior mean of its first variable."""
        if size == 1:
            text = f"[(let [x (sample (normal {centre} 1))] (observe (normal x 1) 0.5) x)]"
            return text, stats.norm.pdf(0.5, centre, 2**0.5), (centre + 0.5) / 2
        a, b, c, d = (node(size // 2, centre + shift) for shift in (0.0, 0.5, -0.25, 0.25))
        left, right = 0.3 * a[1] * b[1], 0.7 * c[1] * d[1]
        text = f"(if (sample (flip 0.3)) (into {a[0]} {b[0]}) (into {c[0]} {d[0]}))"
        return text, left + right, (left * a[2] + right * c[2]) / (left + right)

    text, evidence, mean = node(16, 0.0)  # 2^15 induced trees, from 85 coins
    model = ppc.compile(f"(defquery q {text})")
    result = model.run(method="exact")
    assert (result.log_evidence, result["result[0]"].mean) == pytest.approx((math.log(evidence), mean))
    assert model._planner.summation.closed.circuit.size < 3_000


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        ("(- 3 (* 2 (sample (laplace 1 2))))", stats.laplace(1, 4)),
        ("(sample (student-t-loc-scale 5 1 2))", stats.t(5, 1, 2)),
        ("(sample (half-normal 2))", stats.halfnorm(0, 2)),
        ("(/ (sample (gamma 6 2)))", stats.invgamma(6, scale=2)),
        ("(sample (inverse-gamma 6 2))", stats.invgamma(6, scale=2)),
        ("(sample (uniform-continuous 1 4))", stats.uniform(1, 3)),
        ("(+ 2 (sample (poisson 3)))", stats.poisson(3, 2)),
        ("(sample (negative-binomial 0.1 0.2))", stats.nbinom(0.1, 0.2)),
    ],
)
def test_a_leaf_is_reported_from_its_distribution(draw, distribution):
    result = exact(f"(when (sample (flip 0.25)) {{:x {draw}}})")["x"]
    assert (result.present, result.mean, result.sd) == pytest.approx((0.25, distribution.mean(), distribution.std()))
    assert result.quantiles[0.95] == pytest.approx(distribution.ppf(0.95))


YS = np.random.default_rng(2).normal(size=150) + np.repeat([0, 1.5, 0], 50)
EMIT = "(observe (normal (* s gap) 1) y)"
UNDER_AN_UNKNOWN = {
    "mixture": (f"(mapv (fn [y] (let [s (sample (bernoulli 0.3))] {EMIT} s)) ys)", [[0.7, 0.3]] * 2),
    "two loops": (
        f"(let [ss (repeatedly 150 #(sample (bernoulli 0.3)))] (map (fn [s y] {EMIT}) ss ys) ss)",
        [[0.7, 0.3]] * 2,
    ),
    "chain": (
        f"(reduce (fn [ss y] (let [s (sample (bernoulli (if (= 1 (peek ss)) 0.9 0.1)))] {EMIT} (conj ss s))) [] ys)",
        [[0.9, 0.1], [0.1, 0.9]],
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", UNDER_AN_UNKNOWN)
def test_states_are_summed_out_under_an_unknown_and_still_reported(name, engine):
    body, moves = UNDER_AN_UNKNOWN[name]
    text = f"(defquery q [ys] (let [gap (sample (uniform-continuous 0.5 2.5)) ss {body}] {{:gap gap :s (nth ss 60)}}))"
    nodes, weights = np.polynomial.legendre.leggauss(24)
    passes = [forward_backward(moves[0], moves, stats.norm.logpdf(YS[:, None], [0, gap])) for gap in 1.5 + nodes]
    logs = np.array([log for log, _ in passes]) + np.log(weights / 2)
    chances = np.exp(logs - logsumexp(logs))
    source = ppc.compile(text, data={"ys": YS}).source
    assert ("enumeration" in source or "sample-hidden-markov" in source) and len(source) < 10_000
    result = run(source, opt="none", engine=engine, method="importance", particles=4_000)
    assert_right(result, logsumexp(logs), gap=chances @ (1.5 + nodes), s=chances @ [each[60, 1] for _, each in passes])
    assert result.ess > 500


def test_a_count_that_only_the_result_needs_is_drawn_under_an_unknown():
    source = ppc.compile(
        f"""(defquery q [ys] (let [gap (sample (uniform-continuous 0.5 2.5))]
              {{:n (reduce (fn [n y] (let [s (sample (bernoulli 0.3))] {EMIT} (+ n s))) 0 ys)}}))""",
        data={"ys": YS},
    ).source
    nodes, weights = np.polynomial.legendre.leggauss(24)
    on, off = 0.3 * stats.norm.pdf(YS[:, None], 1.5 + nodes), 0.7 * stats.norm.pdf(YS[:, None])
    logs = np.log(on + off).sum(0) + np.log(weights / 2)
    assert "enumeration" in source
    result = run(source, opt="none", engine="interpreter", method="importance", particles=4_000)
    assert_right(result, logsumexp(logs), n=np.exp(logs - logsumexp(logs)) @ (on / (on + off)).sum(0))


def test_a_total_of_summed_labels_keeps_the_gradient():
    counts = np.array([3, 1, *[0] * 18])
    text = """(defquery q [counts]
                (reduce + (for [n counts]
                            (let [exists (sample (flip 0.5)) x (sample (normal 0 1))]
                              (observe (binomial 3 (if exists (inv-logit x) 0)) n)
                              (if exists 1 0)))))"""
    model = ppc.compile(text, data={"counts": counts})
    assert model._planner.smoothest("auto", "auto")
    unseen = stats.norm.expect(lambda x: (1 + math.exp(x)) ** -3, lb=-9, ub=9)
    result = model.run(method="importance", engine="interpreter", particles=5_000, seed=1)
    assert_right(result, result=2 + 18 * unseen / (1 + unseen))


def test_a_fault_in_a_state_that_an_unknown_rules_out_is_none():
    source = ppc.compile(
        """(defquery q (let [x (sample (uniform-continuous -1 1)) z (sample (flip (if (> x 0) 0.5 0.0)))]
             (observe (exponential (if z x 1)) 0) {:x x}))"""
    ).source
    assert "log-sum-exp" in source
    result = run(source, opt="none", engine="interpreter", method="importance", particles=4_000)
    assert_right(result, math.log(7 / 8), x=(-1 / 4 + 1 / 8 + 1 / 12) / (7 / 8))


@pytest.mark.parametrize(
    "count",
    [
        "(count (filter (fn [_] (sample (flip 0.3))) (range 40)))",
        f"(count (filter true? [{'(sample (flip 0.3)) ' * 40}]))",
        "(do (store :n 0) (dotimes [_ 40] (when (sample (flip 0.3)) (store :n (inc (retrieve :n))))) (retrieve :n))",
        f"(let [n 0 {'n (if (sample (flip 0.3)) (inc n) n) ' * 40}] n)",
    ],
    ids=["filter", "listed", "store", "unrolled"],
)
def test_an_observed_count_is_narrow_however_it_is_written(count):
    result = exact(f"(let [n {count}] (observe (poisson (+ 0.5 n)) 5) n)")
    joint = stats.binom.pmf(range(41), 40, 0.3) * stats.poisson.pmf(5, 0.5 + np.arange(41))
    assert result.log_evidence == pytest.approx(math.log(joint.sum()))
    assert result["result"].mean == pytest.approx(joint @ np.arange(41) / joint.sum())


@pytest.mark.parametrize("unrolled", [0, 10**6])
def test_a_tally_may_fall_and_start_again(unrolled, monkeypatch):
    monkeypatch.setattr(summer, "_MAX_UNROLLED_DRAWS", unrolled)
    monkeypatch.setattr(summer, "_MAX_UNROLLED", unrolled)
    step = "(case (sample (discrete [1 2 3])) 0 5 1 (- n 1) 2 (+ n 2))"
    mean = 0.0
    for _ in range(50):
        mean = (5 + 2 * (mean - 1) + 3 * (mean + 2)) / 6
    assert exact(f"(reduce (fn [n _] {step}) 0 (range 50))")["result"].mean == pytest.approx(mean)


def test_tallies_that_are_too_wide_together_are_sampled():
    urn = """(loop [t 0 a 1 b 1]
               (cond (= t 300) a
                     (sample (flip (/ a (+ a b)))) (recur (inc t) (inc a) b)
                     :else (recur (inc t) a (inc b))))"""
    result = run(urn, particles=2_000)
    assert result.method != "gibbs"
    assert_right(result, 0, result=151)


def test_a_short_list_of_random_length_needs_no_enumeration(monkeypatch):
    monkeypatch.setattr(summation, "enumerated", refuse)
    third = exact("(repeatedly (sample (uniform-discrete 1 5)) #(sample (flip 0.4)))")["result[2]"]
    assert (third.present, third.probabilities["true"]) == pytest.approx((0.5, 0.4))


def test_a_few_closely_tied_coins_are_enumerated():
    result = exact(
        """(let [causes (repeatedly 12 #(sample (flip 0.1)))]
             (observe (flip (reduce * (map #(if %1 (/ %2 13.0) 1) causes (range 12)))) true)
             (observe (flip (reduce * (map #(if % 0.7 1) causes))) true))"""
    )
    assert result.log_evidence == pytest.approx(np.log(0.9 + 0.07 * np.arange(12) / 13).sum())


def test_a_grammar_is_given_up_early_and_enumerated():
    model = ppc.compile(
        """(defm words [s depth]
             (cond (string? s) [s]
                   (zero? depth) ["x"]
                   :else (let [rules (if (= s :S) [[[:A :S] 0.4] [["b"] 0.6]] [[["a"] 0.7] [[:A :A] 0.3]])]
                           (vec (mapcat #(words % (dec depth)) (sample (categorical rules)))))))
           (defquery q (apply str (words :S 4)))"""
    )
    assert model.run(method="exact")["result"].probabilities['"ab"'] == pytest.approx(0.4 * 0.7 * 0.6)


def test_the_planner_sums_where_that_pays():
    text = f"(defquery q [ys] (let [gap (sample (half-normal 2))] {UNDER_AN_UNKNOWN['chain'][0]} gap))"
    model = ppc.compile(text, data={"ys": YS})
    assert "sums line 1" in model.run(seed=1).plan
    assert "summed out" in model.explain() and "width 1" in model.explain()


def test_variables_from_one_place_have_different_names():
    text = "(defquery q (let [coin (mem (fn [_] (sample (flip 0.5))))] (factor (if (= (coin 0) (coin 1)) 1 0))))"
    explanation = ppc.compile(text).explain()
    assert "line 1 #1" in explanation and "line 1 #2" in explanation


def test_a_program_of_any_shape_is_enumerated():
    result = exact("(count (set (repeatedly 3 #(sample (uniform-discrete 0 4)))))")["result"]
    assert result.probabilities == pytest.approx({"1": 4 / 64, "2": 36 / 64, "3": 24 / 64})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("(nth [1 2] (sample (discrete [1 1 1])))", "index 2 is outside"),
        (
            "(let [s (sample (bernoulli 0.5))] (observe (normal 0 s) 1) (observe (bernoulli 0.5) s))",
            "positive standard",
        ),
        ("(let [b (sample (flip 0.5))] (observe (flip (if b 1 0)) (not b)))", "no run survives"),
        ("(sqrt (- (sample (bernoulli 0.5)) 0.5))", "is NaN"),
    ],
)
def test_a_fault_in_one_state_is_an_error(body, message):
    with pytest.raises(ppc.Error, match=message):
        run(body)


def test_a_fault_in_an_impossible_state_is_none():
    assert exact("(nth [1 2] (sample (discrete [1 3 0])))")["result"].mean == pytest.approx(1.75)


GRID = """(defquery q [n]
  (let [s (vec (repeatedly (* n n) #(- (* 2 (sample (bernoulli 0.5))) 1)))]
    (doseq [i (range n) j (range n)]
      (let [at (fn [i j] (if (and (< i n) (< j n)) (nth s (+ (* i n) j)) 0))]
        (factor (* (at i j) (+ 0.05 (* 0.2 (+ (at (inc i) j) (at i (inc j)))))))))
    {:corner (first s) :total (reduce + s)}))"""


def test_gibbs_agrees_with_the_circuit_of_a_grid():
    sampled = run(GRID, data={"n": 4}, method="gibbs")
    assert sampled.method == "gibbs" and sampled.reliable
    assert_agree(sampled, run(GRID, data={"n": 4}, method="exact"))


def test_an_energy_that_is_added_up_first_is_as_narrow_as_its_terms():
    whole = """(defquery q [n]
      (let [s (vec (repeatedly (* n n) #(- (* 2 (sample (bernoulli 0.5))) 1)))
            at (fn [i j] (if (and (< i n) (< j n)) (nth s (+ (* i n) j)) 0))
            terms (for [i (range n) j (range n)] (* (at i j) (+ (at (inc i) j) (at i (inc j)))))]
        (factor (* 0.2 (reduce + terms)))))"""
    apart = GRID.replace("0.05", "0").replace(" :total (reduce + s)", "")
    one, other = (run(each, data={"n": 12}, method="exact") for each in (whole, apart))
    assert one.log_evidence == pytest.approx(other.log_evidence)


def test_a_written_table_of_many_parents_is_one_factor():
    chances = np.random.default_rng(3).random((5, 5, 4, 4))
    rows = " ".join(f'["{a}" "{b}" "{c}" "{d}"] {p}' for (a, b, c, d), p in np.ndenumerate(chances))
    draws = " ".join(f"(sample (categorical (map #(vector (str %) 1) (range {size}))))" for size in chances.shape)
    model = ppc.compile(f"(defquery q (observe (flip (get {{{rows}}} [{draws}])) true))")
    assert model.run(method="exact").log_evidence == pytest.approx(math.log(chances.mean()))
    assert len(model._planner.summation.closed.graph.sizes) == 4


def test_a_wide_grid_is_refused_with_its_width():
    with pytest.raises(ppc.Error, match=r"too wide .* width \d\d"):
        run(GRID, data={"n": 30}, method="exact")


def test_belief_propagation_says_when_it_is_approximate():
    loopy = run(GRID.replace(" :total (reduce + s)", ""), data={"n": 3}, method="bp")
    assert not loopy.exact and "approximate" in str(loopy)
    assert run("(let [a (sample (flip 0.3))] (observe (flip (if a 0.9 0.2)) true) a)", method="bp").exact


def test_a_typed_word_is_corrected():
    result = ppc.load(Path(__file__).parents[2] / "programs/typed-word.clj", data={"typed": "rhere"}).run(map=True)
    assert "".join(label[1] for each in result.values.values() for label in each.probabilities) == "there"


def test_a_tail_call_that_may_go_on_for_ever_is_left_to_be_sampled():
    result = run("(let [draw (fn draw [] (let [k (sample (uniform-discrete 0 4))] (if (> k 1) k (draw))))] (draw))")
    assert not result.exact
    assert_right(result, result=2.5)
