"""Summaries against plain NumPy, on both kinds of pass over a batch."""

import numpy as np
import pytest

import ppc
from ppc.compiler.llvm import jit
from ppc.compiler.llvm.services import services
from ppc.runtime.engine import Sums
from ppc.runtime.islands import GROUPS, Plan
from ppc.runtime.results.marginals import ranked
from ppc.runtime.results.posterior import LEVELS
from ppc.runtime.results.summary import _largest


@pytest.fixture(params=["numpy", "native"])
def sums(request):
    return Sums() if request.param == "numpy" else services(jit.host())


@pytest.mark.parametrize("size", [3, 64, 1001])
def test_passes_over_a_batch(sums, size):
    generator = np.random.default_rng(size)
    weights = generator.random(size) ** 8 * (np.arange(size) % 3 == 1)
    starts, centres = np.array([0, 1, size - size // 3]), np.array([0.5, -2.0])
    block = generator.integers(-2, 3, (2, 3, size + 5)).astype(float)[:, 1, :size]
    stretches = np.split(np.arange(size), starts[1:])
    masses, squares = sums.masses(weights, starts)
    assert [*masses, squares] == pytest.approx([*(weights[each].sum() for each in stretches), weights @ weights])
    first, second = sums.moments(weights, block, centres, starts)
    distances = block - centres[:, None]
    assert first == pytest.approx(np.transpose([distances[:, each] @ weights[each] for each in stretches]))
    assert second == pytest.approx(distances**2 @ weights)
    counts = [[(row[each] == value) @ weights[each] for each in stretches] for row in block for value in range(-2, 3)]
    assert sums.counts(weights, block, np.array([2.0, 7.0]), starts, 10) == pytest.approx(np.array(counts))
    for count in (1, 7, size):
        step = weights.sum() / count
        expected = weights.cumsum().searchsorted((np.arange(count) + 0.3) * step)
        assert sums.crossings(weights, count, step, 0.3).tolist() == expected.tolist()


@pytest.mark.parametrize("size", [1, 2, 3, 20, 999])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_selected_quantiles_are_those_of_a_sort(size, has_gaps):
    draws = np.random.default_rng(size).normal(size=(3, size)).round(1)
    draws[1, 1::3] = np.nan if has_gaps else np.inf
    rows = [row[~np.isnan(row)] for row in draws]
    expected = [[len(row), row.min(), row.max(), *np.quantile(row, LEVELS, method="inverted_cdf")] for row in rows]
    assert ranked(draws, LEVELS).tolist() == expected


@pytest.mark.parametrize("batches", [1, 2, 3, 12, 64, 100, 128])
def test_groups_are_alike_for_any_number_of_batches(batches):
    sizes = np.zeros(GROUPS)
    for layout in Plan(batches * 128, 128).layouts():
        sizes[(layout.first_group + np.arange(layout.groups)) % GROUPS] += layout.group_sizes
    assert set(sizes) == {batches * 2}


def test_long_results_of_every_kind_are_read_whole():
    model = ppc.compile(
        """(defquery q (let [n (+ 150 (* 50 (sample (bernoulli 0.5)))), u (sample (uniform-continuous 0 1))]
             {:reals (drop 2 (map #(+ % u) (range n))), :whole (map #(+ % n) (range n))
              :coins (map #(< (* 200 u) %) (range n)), :mixed (max 0 (- u 0.5))}))""",
        opt="none",
    )
    one, two = (model.run(particles=4000, seed=1, engine="native", threads=threads) for threads in (1, 2))
    assert one.values == two.values and len(one.values) == 599
    for name, mean in {"reals[0]": 2.5, "reals[197]": 199.5, "whole[3]": 178, "mixed": 0.125}.items():
        assert one[name].mean == pytest.approx(mean, abs=5 * one[name].mcse)
    assert one["reals[197]"].present == pytest.approx(one["whole[3]"].probabilities["203"])
    assert one["coins[50]"].probabilities["true"] == pytest.approx(
        0.25, abs=5 * one["coins[50]"].probabilities_se["true"]
    )
    assert one["mixed"].quantiles[0.05] == 0 and not one["mixed"].probabilities


@pytest.mark.parametrize(
    ("form", "row"),
    [
        ("(map vector xs ys)", lambda x: [x, -x]),
        ("(map list xs ys (rest xs))", lambda x: [x, -x, x + 1]),
        ("(map vector (map + xs xs ys) (map abs ys))", lambda x: [x, x]),
        ("(map (fn [x] [(if (odd? x) (/ x 2) (* 1.0 x)) (inc x)]) xs)", lambda x: [x / 2 if x % 2 else x, x + 1]),
    ],
)
def test_loops_over_long_data_give_the_same_rows(form, row):
    data = {"xs": list(range(5000)), "ys": [-float(x) for x in range(5000)]}
    result = ppc.compile(f"(defquery q [xs ys] (let [rows {form}] [(nth rows 7) (nth rows 4998)]))", data=data).run()
    assert [each.mean for each in result.values.values()] == [*row(7), *row(4998)]


@pytest.mark.parametrize("order", ["shuffled", "rising", "every 64th is large", "ties"])
def test_the_largest_weights_are_found_among_many(order):
    numbers = np.random.default_rng(0).random(50_000)
    numbers[::64] += order == "every 64th is large"
    numbers = np.sort(numbers) if order == "rising" else numbers.round(1) if order == "ties" else numbers
    assert np.array_equal(np.sort(_largest(numbers, 70)), np.sort(numbers)[-70:])
