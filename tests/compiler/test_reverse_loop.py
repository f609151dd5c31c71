"""A reverse loop sees, in reverse order, what its loop computed."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

import ppc
from ppc.compiler.native.kernel import Kernel
from ppc.compiler.native.particles import trace
from ppc.compiler.tracing.reverse_loop import ReverseLoop
from ppc.compiler.tracing.rewriting import new_carried, reopened
from ppc.compiler.tracing.terms import Scope, Weigh
from ppc.grammar.values import vector
from ppc.runtime import ops
from ppc.runtime.delayed.machine import never
from ppc.runtime.islands import Layout

DATA = str([round(0.1 * (at % 7), 1) for at in range(90)])
WALK = "(reduce (fn [x y] (observe (normal x 3) y) (sample (normal (* 0.9 x) 1))) {} {})"
RAGGED = "(loop [x {}] (factor (sin x)) (if (sample (flip 0.8)) (recur (+ x (sample (normal 0 1)))) x))"


def inner_loops(scope):
    return [each for each in scope.statements if isinstance(each, Scope) and weights(each, True)]


def weights(scope, deep=False):
    own = [each for each in scope.statements if isinstance(each, Weigh)]
    return own or (deep and inner_loops(scope))


def series_forward(loop, total, scale):
    """Each weight in turn counts for a little less."""
    inner_total, inner_scale = new_carried(loop, total), new_carried(loop, scale)
    after = inner_total, inner_scale
    for each in list(loop.statements):
        if each in inner_loops(loop):
            after = series_forward(each, *after)
        elif isinstance(each, Weigh):
            with reopened(loop):
                after = (
                    ops.where(each.guard, after[0] + after[1] * each.log_weight, after[0]),
                    ops.where(each.guard, after[1] * 0.99, after[1]),
                )
    inner_total.next, inner_scale.next = after
    with reopened(loop.parent):
        return ops.where(loop.guard, after[0], total), ops.where(loop.guard, after[1], scale)


def series_backward(loop, parent, total):
    """The same sum by Horner's rule."""
    statements, reverse = loop.statements[::-1], ReverseLoop(loop, parent)
    after = running = reverse.carried(total)
    for each in statements:
        if each in inner_loops(loop):
            after = series_backward(each, reverse, after)
        elif isinstance(each, Weigh):
            after = ops.where(reverse.of(each.guard), reverse.of(each.log_weight) + 0.99 * after, after)
    running.next = after
    reverse.close()
    return ops.where(reverse.loop.guard, after, total)


@pytest.mark.parametrize("resamples", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        WALK.format("(sample (normal 0 1))", DATA),
        RAGGED.format(0.5),
        f"(reduce (fn [a b] {WALK.format('(+ a b)', DATA)}) 0.0 {DATA})",
        f"(reduce (fn [a b] (if (sample (flip 0.6)) {RAGGED.format('(+ a b)')} b)) 0.0 {DATA})",
        RAGGED.format(0.5).replace("(sample (normal 0 1))", RAGGED.format(0.1).replace("(sin x)", RAGGED.format(0.2))),
    ],
    ids=["chain", "ragged", "nested", "ragged inside", "ragged thrice"],
)
def test_a_sum_taken_backwards_is_the_same(body, resamples):
    program = ppc.compile(f"(defquery q [] {body})")
    traced = trace(program._query.body, program._context, never)
    loop = inner_loops(traced.root)[-1]
    sums = vector([series_forward(loop, 0.0, 1.0)[0], series_backward(loop, traced.root, 0.0)])
    kernel = Kernel(replace(traced, outcome=sums), resamples, program._context)
    sample = kernel.simulate(Layout(50), np.random.SeedSequence(1), ctypes.c_int64(0))
    forward, backward = (np.array(each.over(sample.place)) for each in sample.outcome)
    assert np.abs(forward).max() > 0.1
    assert backward == pytest.approx(forward)
