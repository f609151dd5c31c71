"""Sums out finite variables in the printed program: a plate becomes a mixture, and a scan a forward pass.

A run does not need this, as it plans its sums on the factor graph, where it knows every size.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from ppc.compiler.graph.model import (
    Factor,
    Graph,
    Guard,
    Observe,
    Opaque,
    Sample,
    Statement,
    aligned,
    over_items,
    plates_in,
    terms_in,
    tests_in,
)
from ppc.compiler.graph.simplify import SIZED, branch, call, each, field, item, negated, replaced, size_of, total
from ppc.compiler.graph.terms import (
    FALSE,
    NIL,
    ONE,
    TRUE,
    UNNAMED,
    ZERO,
    Call,
    Constant,
    Draw,
    Effect,
    If,
    Index,
    Lambda,
    Symbol,
    Term,
    Variable,
    family_of,
    standard,
    walk,
)
from ppc.compiler.passes.chains import is_chain, previous_state, with_first_state
from ppc.compiler.passes.setting import Setting, exhaustively
from ppc.runtime.ops import Kind

MIXTURE, ENUMERATION, FORWARD = "a mixture", "enumeration", "the forward algorithm"
_COINS = ("flip", "bernoulli", "flip-logit", "bernoulli-logit")
_FEW_OUTCOMES = (*_COINS, "discrete", "categorical")  # each outcome is written in the program or the data
_MAX_WRITTEN_OUT = 3  # of a mixture's parts
_MAX_NESTING = 3  # the work is the product of the numbers of outcomes


def eliminate(graph: Graph, setting: Setting) -> Graph:
    return exhaustively(graph, _step) if setting.is_printed else graph


def _step(graph: Graph, sample: Statement) -> Graph | None:
    if not isinstance(sample, Sample):
        return None
    whole = with_first_state(graph, sample) if _is_finite(sample.dist) else None
    return (whole and _summed(*whole)) or _summed(graph, sample)


def as_mixture(graph: Graph, sample: Statement) -> Graph | None:
    """If it is a finite draw that only picks the distribution of one observation."""
    if not isinstance(sample, Sample) or not _is_finite(sample.dist):
        return None
    users = graph.users([sample.variable])
    observe = aligned(users[0], sample) if len(users) == 1 else None
    if not isinstance(observe, Observe) or sample.variable in replaced(observe.dist, {sample.draw: NIL}).free:
        return None
    mixed = _mixture(graph, sample, [observe])
    return graph.replaced([sample, *users], [mixed]) if mixed else None


def _is_finite(dist: Term) -> bool:
    if isinstance(dist, If):
        return _is_finite(dist.then) and _is_finite(dist.otherwise)
    return dist.op in (*_FEW_OUTCOMES, "uniform-discrete") and bool(family_of(dist))


def _summed(graph: Graph, sample: Sample) -> Graph | None:
    if not _is_finite(sample.dist):
        return None
    users = [user for user in graph.weighing_users([sample.variable]) if user is not sample]
    weights = [each for each in (aligned(user, sample) for user in users) if isinstance(each, Observe | Factor)]
    if not users or len(weights) < len(users):
        return None
    if any(_may_rule_out(*pair) for pair in combinations(weights, 2)):
        return None  # the later weight might fail on those outcomes
    state = Symbol("state" if sample.variable.name == UNNAMED else sample.variable.name)
    log_likelihood = replaced(_sum([_log_weight(x, len(sample.context)) for x in weights]), {sample.draw: state})
    if sample.variable in log_likelihood.free:
        return None
    if sample.variable in sample.free:
        return _chain(graph, sample, users, Lambda([state], log_likelihood))
    if mixed := _mixture(graph, sample, weights):
        return graph.rewritten(MIXTURE, [sample, *users], [mixed])
    has_loop = any(plates_in(weight.context[len(sample.context) :]) for weight in weights)
    is_nested = _nesting(log_likelihood) >= _MAX_NESTING
    if is_nested or (has_loop and sample.dist.op not in _FEW_OUTCOMES):
        return None
    fit = call("enumeration", sample.dist, Lambda([state], log_likelihood)).named(f"{state.name}-fit")
    evidence = Factor(users[0].site, sample.context, field(fit, "log-evidence"))
    posterior = replace(sample, dist=field(fit, "posterior"), is_total=True)
    return graph.rewritten(ENUMERATION, [sample, *users], [evidence, posterior])


def _may_rule_out(weight: Observe | Factor, later: Observe | Factor) -> bool:
    """Whether it is a condition, which may leave some outcomes with no weight before the later one is met."""
    if any(negated(test) in tests_in(later.context) for test in tests_in(weight.context)):
        return False
    if isinstance(weight, Factor):
        return weight.is_from_source
    return weight.dist.op == "flip" and weight.dist.is_data


def _nesting(term: Term) -> int:
    return sum(part.op == "enumeration" for part in walk(term))


def _sum(terms: Sequence[Term]) -> Term:
    """Terms that all branch on one test do so once."""
    arms = [term for term in terms if isinstance(term, If)]
    if len(arms) == len(terms) and len({term.test for term in arms}) == 1:
        return branch(arms[0].test, call("+", *(x.then for x in arms)), call("+", *(x.otherwise for x in arms)))
    return call("+", *terms)


def _log_weight(weight: Observe | Factor, depth: int) -> Term:
    """Of all the times that it runs, past `depth` levels of its context."""
    found = weight.log_weight
    for level in reversed(weight.context[depth:]):
        found = branch(level.test, found, ZERO) if isinstance(level, Guard) else total(each(*level, found))
    return found


def _mixture(graph: Graph, sample: Sample, weights: Sequence[Observe | Factor]) -> Observe | None:
    """If the draw only picks the distribution of one observation."""
    observe, variable = weights[0], sample.variable
    if len(graph.users([variable])) > 1 or variable in graph.result.free or not isinstance(observe, Observe):
        return None
    if observe.context != sample.context or observe.times != ONE:
        return None
    if any(variable in term.free for term in (observe.value, *terms_in(observe.context))):
        return None

    def given(outcome: Term) -> Term:
        return replaced(observe.dist, {sample.draw: outcome})

    if any(isinstance(part, If) for part in walk(sample.dist)):
        return None  # an outcome may be ruled out because its distribution is not valid
    if not _has_one_measure(observe.dist):
        return None
    chance = sample.dist.operands[0]
    if sample.dist.op in _COINS:
        dists = call("vector", *map(given, (ONE, ZERO) if variable.is_integer else (TRUE, FALSE)))
        if sample.dist.op.endswith("-logit"):
            return replace(observe, dist=call("mixture-logit", call("vector", chance, ZERO), dists))
        chance = call("vector", chance, call("-", ONE, chance))
    elif sample.dist.op != "discrete":
        return None
    elif isinstance(count := size_of(chance), Constant) and count.value <= _MAX_WRITTEN_OUT:
        dists = call("vector", *(given(Constant(at)) for at in range(count.value)))
    else:
        index = Index("k")
        dists = each(index, count, given(index))
    return replace(observe, dist=call("mixture", chance, dists))


def _has_one_measure(dist: Term) -> bool:
    """Whether it is surely not both a mass and a density. A branch adds those up, and a mixture keeps only the mass."""
    families = [family_of(part) for part in walk(dist) if part.op != "truncated"]
    return len({family.kind is Kind.FLOAT for family in families if family}) <= 1


def _chain(graph: Graph, sample: Sample, users: Sequence[Statement], log_likelihood: Lambda) -> Graph | None:
    """A hidden Markov model: each state depends on the one before, and each weight on one state."""
    if not is_chain(sample):
        return None
    plate, previous, start = sample.plates[0], Symbol("previous"), previous_state(sample)
    dist = replaced(sample.dist, {start or Draw(sample.variable, [call("dec", plate.iteration)]): previous})
    if sample.variable in dist.free or not graph.descendants([sample.variable]).isdisjoint(dist.free):
        return None
    items, functions = over_items(plate, [Lambda([previous], dist), log_likelihood])
    states = Variable(sample.variable.plural or "states")
    arguments = [start.then if start else NIL, *functions, items]
    drawn = Opaque(sample.site, (), states, standard("sample-hidden-markov"), arguments, Effect.DRAWS | Effect.WEIGHS)
    path = Call(standard(SIZED), [Draw(states, []), plate.size])
    graph = graph.rewritten(FORWARD, [sample, *users], [drawn])
    return graph.with_values({sample.variable: lambda index: item(path, index)})
