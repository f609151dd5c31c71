"""Keeps chances and rates in logs, where they come from a hand-written logistic, softmax, normal cdf or `exp`."""

from dataclasses import replace

from ppc.compiler.graph.intervals import bounds_of
from ppc.compiler.graph.model import Factor, Gain, Graph, Observe, Sample, Statement
from ppc.compiler.graph.simplify import branch, call, each, rewrite, unconverted
from ppc.compiler.graph.terms import ONE, Each, If, Term, family_of, parameters_of, walk
from ppc.compiler.passes.logarithms import log_odds, log_of, logarithm, softmax_logs
from ppc.compiler.passes.setting import Setting, exhaustively
from ppc.runtime.ops import Kind

RULE = "working in logs"
_CHANCES = ("flip", "bernoulli", "binomial", "negative-binomial", "geometric")
_GAMMAS = ("gamma", "exponential", "chi-squared")


def stabilise(graph: Graph, _: Setting) -> Graph:
    return exhaustively(graph, _step)


def _step(graph: Graph, old: Statement) -> Graph | None:
    new: Statement | None = None
    if isinstance(old, Factor) and old.is_from_source:
        log_weight = rewrite(old.log_weight, lambda term: _in_a_weight(graph, term))
        new = replace(old, log_weight=log_weight) if log_weight != old.log_weight else None
    elif isinstance(old, Observe) or (isinstance(old, Sample) and old.variable in graph.weighed):
        dist = _in_logs(graph, old.dist, is_drawn=isinstance(old, Sample))
        new = replace(old, dist=dist) if dist else None
    return graph.rewritten(RULE, [old], [new], Gain.ALWAYS) if new else None


def _is_continuous(graph: Graph, term: Term) -> bool:
    """Whether it depends on a draw that no sum over outcomes will take."""
    families = (family_of(graph.samples[each].dist) if each in graph.samples else None for each in term.variables)
    return any(not family or not (family.options or family.kind in (Kind.BOOL, Kind.INT)) for family in families)


def _in_a_weight(graph: Graph, term: Term) -> Term | None:
    match term.op, term.operands:
        case "log", [only] if _is_continuous(graph, only):
            return logarithm(only)
        case "log1p", [only] if _is_continuous(graph, only):
            is_taken = only.op == "-" and len(only.operands) == 1
            return logarithm(call("-", ONE, *only.operands) if is_taken else call("+", ONE, only))
        case "observe*" | "log-density", [dist, value] if stable := _in_logs(graph, dist, is_drawn=False):
            return call(term.op, stable, value)
    return None


def _in_logs(graph: Graph, dist: Term, *, is_drawn: bool) -> Term | None:
    """The same distribution, if it has a better form."""
    if isinstance(dist, If):
        then, otherwise = (_in_logs(graph, arm, is_drawn=is_drawn) for arm in (dist.then, dist.otherwise))
        return branch(dist.test, then or dist.then, otherwise or dist.otherwise) if then or otherwise else None
    if not _is_continuous(graph, dist):
        return None
    if params := parameters_of(dist, *_CHANCES):
        low, high = bounds_of(params[-1])
        odds = None if low > 0 and high < 1 else log_odds(params[-1])
        if odds and dist.op == "geometric":
            return call("negative-binomial-logit", ONE, odds)
        return odds and call(f"{dist.op}-logit", *params[:-1], odds)
    if (params := parameters_of(dist, "poisson")) and bounds_of(params[0])[0] <= 0 and not is_drawn:
        log_rate = logarithm(params[0])
        return call("poisson-log", log_rate) if log_rate and not _may_be_conjugate(graph, log_rate) else None
    if (params := parameters_of(dist, "discrete", "multinomial")) and (logs := _log_weights(params[-1])):
        if dist.op == "discrete" and not is_drawn:
            return call("discrete-logit", logs)
        return None if softmax_logs(params[-1]) else call(str(dist.op), *params[:-1], call("softmax", logs))
    return _mixture(graph, dist) if dist.op == "mixture" and len(dist.operands) == 2 and not is_drawn else None


def _may_be_conjugate(graph: Graph, log_rate: Term) -> bool:
    """Whether the rate is in proportion to a gamma variable, which delayed sampling could not see in its log."""
    scales = {variable for term in walk(log_rate) if term.op == "log" for variable in term.variables}
    return any(graph.samples[each].dist.op in _GAMMAS for each in scales if each in graph.samples)


def _mixture(graph: Graph, dist: Term) -> Term | None:
    weights, parts = dist.operands
    stable = rewrite(parts, lambda part: _in_logs(graph, part, is_drawn=False) if family_of(part) else None)
    if logs := _log_weights(weights):
        return call("mixture-logit", logs, stable)
    return call("mixture", weights, stable) if stable != parts else None


def _log_weights(weights: Term) -> Term | None:
    """Up to a constant, if some are exponentials."""
    weights = unconverted(weights)
    if logs := softmax_logs(weights):
        return logs
    if isinstance(weights, Each):
        body = weights.body
        if body.op == "/" and len(body.operands) == 2 and weights.index not in body.operands[1].free:
            body = body.operands[0] if _is_a_total(body.operands[1]) else body
        log = logarithm(body)
        return log and each(weights.index, weights.size, log)
    if weights.op in ("cons", "conj") and len(weights.operands) == 2:
        at = int(weights.op == "cons")
        logs, other = _all_logs(weights.operands[at]), log_of(weights.operands[1 - at])
        return logs and (call("cons", other, logs) if at else call("conj", logs, other))
    if weights.op not in ("vector", "list"):
        return None
    divisors = {part.operands[1] if part.op == "/" and len(part.operands) == 2 else ONE for part in weights.operands}
    is_shared = len(divisors) == 1 and _is_a_total(*divisors)
    parts = [part.operands[0] if is_shared else part for part in weights.operands]
    return call("vector", *map(log_of, parts)) if any(map(logarithm, parts)) else None


def _all_logs(weights: Term) -> Term | None:
    """With no constant left out, and in the same kind of collection."""
    items = unconverted(weights)
    if isinstance(items, Each) and (log := logarithm(items.body)):
        logs = each(items.index, items.size, log)
    elif items.op in ("vector", "list") and any(map(logarithm, items.operands)):
        logs = call(items.op, *map(log_of, items.operands))
    else:
        return None
    return call("vec", logs) if weights.op == "vec" else logs


def _is_a_total(divisor: Term) -> bool:
    """Whether it is a sum of exponentials, and so surely positive."""
    return divisor.op in ("+", "inc", "reduce") and logarithm(divisor) is not None
