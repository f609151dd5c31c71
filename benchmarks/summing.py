"""Finite variables: a long hidden Markov model beside hmmlearn, and a wide grid beside a long run of plain Gibbs."""

import time

import numpy as np
from hmmlearn.hmm import GaussianHMM

import ppc
from benchmarks.timing import fastest, table

CHAIN = """(defquery chain [ys moves levels]
  (reduce (fn [states y]
            (let [s (sample (discrete (nth moves (peek states))))]
              (observe (normal (nth levels s) 1) y)
              (conj states s)))
          [0]
          ys))"""
GRID = """(defquery grid [side coupling]
  (let [spins (vec (repeatedly (* side side) #(- (* 2 (sample (bernoulli 0.5))) 1)))
        at (fn [i j] (if (and (< i side) (< j side)) (nth spins (+ (* i side) j)) 0))]
    (doseq [i (range side) j (range side)]
      (factor (* (at i j) (+ 0.02 (* coupling (+ (at (inc i) j) (at i (inc j))))))))
    spins))"""


def chain_row(steps, states):
    generator = np.random.default_rng(0)
    levels, moves = np.linspace(-2, 2, states), generator.dirichlet(np.ones(states), states)
    ys, began = generator.normal(0, 1.5, steps), time.perf_counter()
    model = ppc.compile(CHAIN, data={"ys": ys, "moves": moves, "levels": levels})
    result, first = model.run(), time.perf_counter() - began
    rivals = []
    for implementation in ("log", "scaling"):
        rival = GaussianHMM(states, implementation=implementation)
        rival.startprob_, rival.transmat_, rival.means_ = moves[0], moves, levels[:, None]
        rival.covars_ = np.ones((states, 1))
        assert np.isclose(rival.score(ys[:, None]), result.log_evidence)
        rivals.append(fastest(lambda rival=rival: rival.score_samples(ys[:, None]))[0])
    seconds, _ = fastest(model.run)
    return [f"{steps:,} steps, {states} states", *(f"{each:.2g} s" for each in (first, seconds, *rivals))]


def plain_gibbs(side, coupling, chains=256, sweeps=3_000):
    """Each spin's mean and its standard error, by updating the two colours of a chessboard in turn."""
    generator, colours = np.random.default_rng(0), np.indices((side, side)).sum(0) % 2
    spins, totals = np.zeros((chains, side + 2, side + 2)), np.zeros((chains, side, side))
    for sweep in range(-sweeps // 5, sweeps):
        for colour in (0, 1):
            around = spins[:, :-2, 1:-1] + spins[:, 2:, 1:-1] + spins[:, 1:-1, :-2] + spins[:, 1:-1, 2:]
            pull = np.tanh(0.02 + coupling * around[:, colours == colour])
            spins[:, 1:-1, 1:-1][:, colours == colour] = np.sign(pull - generator.uniform(-1, 1, pull.shape))
        totals += spins[:, 1:-1, 1:-1] * (sweep >= 0)
    means = totals.reshape(chains, -1) / sweeps
    return means.mean(0), means.std(0, ddof=1) / chains**0.5


def grid_row(coupling):
    began = time.perf_counter()
    result = ppc.compile(GRID, data={"side": 30, "coupling": coupling}).run(seed=1)
    seconds, (means, errors) = time.perf_counter() - began, plain_gibbs(30, coupling)
    found = np.array([(each.mean, each.mcse) for each in result.values.values()])
    gaps = (found[:, 0] - means) / np.hypot(found[:, 1], errors)
    spread, worst = np.sqrt(np.mean(gaps**2)), np.abs(gaps).max()
    return [str(coupling), f"{seconds:.2g} s", f"{result.ess:,.0f}", f"{spread:.2f}", f"{worst:.1f}"]


def main():
    header = ["Hidden Markov model", "ppc, first run", "ppc, compiled", "hmmlearn", "hmmlearn, `scaling`"]
    table(header, *[chain_row(*size) for size in ((10_000, 3), (100_000, 3), (1_000_000, 3), (100_000, 20))])
    header = ["Coupling of a 30 by 30 grid", "time", "ESS", "root mean square gap", "largest of 900 gaps"]
    table(header, *[grid_row(coupling) for coupling in (0.2, 0.4)])
