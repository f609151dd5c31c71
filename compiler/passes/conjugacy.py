"""Solves a variable whose observations are all conjugate to its prior, by the table of rules, over whole plates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from ppc.compiler.graph.model import (
    Factor,
    Graph,
    Observe,
    Sample,
    Statement,
    aligned,
    guarded,
    plates_in,
    tests_in,
    variable_of,
)
from ppc.compiler.graph.simplify import branch, call, replaced
from ppc.compiler.graph.terms import ONE, Constant, Draw, Lambda, Symbol, Term, Variable, draws_in, family_of, number_in
from ppc.compiler.passes.affine import at_one, degree, power
from ppc.compiler.passes.setting import Setting, exhaustively
from ppc.grammar.values import Value, vector
from ppc.runtime import ops
from ppc.runtime.delayed.priors import as_prior
from ppc.runtime.delayed.rules import RULES_BY_LIKELIHOOD, Rule
from ppc.runtime.distributions import Dist
from ppc.runtime.distributions.continuous import beta, gamma, normal
from ppc.runtime.distributions.discrete import flip
from ppc.runtime.distributions.multivariate import dirichlet, multinomial
from ppc.runtime.ops import Kind, Num, Unknown, Varying
from ppc.runtime.stages import Unsupported

# The marginals that have a name. Each gets the prior's parameters, the scale, and the likelihood's other parameters.
_MARGINALS: Mapping[str, Callable[..., Term]] = MappingProxyType({
    "beta-binomial": lambda a, b, _, trials: call("beta-binomial", trials, a, b),
    "beta-flip": lambda a, b, _: call("flip", call("/", a, call("+", a, b))),
    "beta-bernoulli": lambda a, b, _: call("bernoulli", call("/", a, call("+", a, b))),
    "gamma-poisson": lambda a, rate, scale: call("negative-binomial", a, call("/", rate, call("+", rate, scale))),
    "dirichlet-multinomial": lambda shapes, _, trials: call("dirichlet-multinomial", trials, shapes),
})  # fmt: skip


class _Formula(Varying):
    """A term as a number, so that the rules' own arithmetic builds the posterior."""

    def __init__(self, term: Term, kind: Kind = Kind.FLOAT) -> None:
        self.term, self.kind, self.name = term, kind, None

    def apply(self, op: ops.Op, args: Sequence[Num]) -> Num:
        operands = list(map(_term, args))
        return _Formula(branch(*operands) if op is ops.select else call(op.name, *operands), op.result_kind(args))

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = None  # type: ignore[assignment]


def _term(number: Num) -> Term:
    if isinstance(number, _Formula):
        return number.term
    return Constant(int(number) if number in (0, 1) and type(number) is float else number)


def _number(term: Term, kind: Kind = Kind.FLOAT) -> Value:
    constant = number_in(term)
    return _Formula(term, kind) if constant is None else constant


class _Match(NamedTuple):
    """An observation that a rule takes. If it `is_flipped`, its parameter is one minus the variable."""

    observe: Observe
    rule: Rule
    scale: Term
    others: Sequence[Term]
    is_flipped: bool

    def updated(self, params: Sequence[Term], depth: int) -> list[Term]:
        """The prior's parameters after it. A vector counts as one entry."""
        datum = _Formula(self.observe.value, Kind.BOOL if self.rule.likelihood.kind is Kind.BOOL else Kind.FLOAT)
        given = vector([datum]) if self.rule.prior is dirichlet else datum
        gains = [_term(gain) for gain in self.rule.gains(given, 1, *map(_number, (self.scale, *self.others)))]
        found = []
        for param, gain in zip(params, gains[::-1] if self.is_flipped else gains, strict=True):
            after = call("add" if self.rule.prior is dirichlet else "+", param, call("*", self.observe.times, gain))
            found.append(guarded(tests_in(self.observe.context[depth:]), after, param))
        return found


def conjugacy(graph: Graph, setting: Setting) -> Graph:
    graph = exhaustively(graph, lambda graph, statement: _solved(graph, statement, setting))
    if any(_is_hidden(graph, sample) for sample in graph.samples.values()):
        raise Unsupported("pooling would hide a conjugate pair that the specialiser can solve")
    return graph


def _is_hidden(graph: Graph, sample: Sample) -> bool:
    """Delayed sampling cannot see into a repeated observation. That is no loss if a factor needs the draw anyway."""
    users, prior = graph.users([sample.variable]), _prior_of(sample)
    if not prior or any(isinstance(user, Factor) for user in users):
        return False
    repeated = [user for user in users if isinstance(user, Observe) and user.is_pooled and user.times != ONE]
    return any(_may_take(user.dist, sample.variable, prior[0], prior[2]) for user in repeated)


def _may_take(dist: Term, variable: Variable, prior: str, exponent: float) -> bool:
    """Whether a rule takes the observation, if the variable is the only unknown in it."""
    family, draws = family_of(dist), [draw for draw in draws_in(dist) if draw.variable is variable]
    rules = [rule for rule in RULES_BY_LIKELIHOOD.get(family, ()) if rule.prior.name == prior] if family else []
    degrees = [(degree(dist.operands[rule.position], draw), rule) for rule in rules for draw in draws]
    return any(found in (None, rule.exponent * exponent) for found, rule in degrees)


def _prior_of(sample: Sample) -> tuple[str, list[Term], float] | None:
    """A family that rules take, its parameters, and the power of it that the variable is."""
    family = family_of(sample.dist)
    if family is None or sample.variable in sample.free:
        return None
    if family in (beta, gamma, dirichlet):
        return family.name, list(sample.dist.operands), 1
    dist = Dist(family, [_number(operand) for operand in sample.dist.operands])
    dist.coerced = list(dist.args)
    try:
        found = as_prior(dist) if family.kind is Kind.FLOAT else None
    except Unknown:
        return None
    return found and (found[0].family.name, [_term(arg) for arg in found[0].args], found[1])


def _solved(graph: Graph, sample: Statement, setting: Setting) -> Graph | None:
    if not isinstance(sample, Sample) or not (prior := _prior_of(sample)):
        return None
    (family, params, exponent), users = prior, graph.weighing_users([sample.variable])
    found = [_matched(user, sample, family, exponent) for user in users]
    matches = [match for match in found if match]
    if not matches or len(matches) < len(users):
        return None
    weights: list[Statement] = []
    for match in matches:
        updated = match.updated(params, len(sample.context))
        weights.append(_marginal(match, sample, family, params, updated, exponent, setting))
        params = updated
    variable = (
        sample.variable if exponent == 1 else variable_of(f"inverse-{sample.variable.name}", call(family, *params))
    )
    posterior = replace(sample, variable=variable, dist=call(family, *params), is_total=True)
    rules = ", ".join(dict.fromkeys(match.rule.name for match in matches))
    graph = graph.rewritten(rules, [sample, *users], [*weights, posterior])
    if exponent == 1:
        return graph
    return graph.with_values({sample.variable: lambda *indices: power(Draw(variable, indices), exponent)})


def _matched(user: Statement, sample: Sample, prior: str, exponent: float) -> _Match | None:
    observe = aligned(user, sample)
    if not isinstance(observe, Observe) or plates_in(observe.context[len(sample.context) :]):
        return None
    family = family_of(observe.dist)
    rules = [rule for rule in RULES_BY_LIKELIHOOD.get(family, ()) if rule.prior.name == prior] if family else []
    if not rules or (rules[0].prior is dirichlet and family is not multinomial) or rules[0].prior.name == "wishart":
        return None
    rule, draw, others = rules[0], sample.draw, list(observe.dist.operands)
    param = others.pop(rule.position)
    if any(sample.variable in term.free for term in (*others, *observe.terms) if term is not observe.dist):
        return None
    is_certain = all(term.is_data for term in (observe.value, *tests_in(observe.context)))
    if not (is_certain or observe.is_pooled or family is normal or (family is flip and observe.value.is_data)):
        return None  # in some runs it may be outside the support, where the posterior is no distribution
    if rule.allows_scale:
        is_power = degree(param, draw) == rule.exponent * exponent
        return _Match(observe, rule, at_one(param, draw), others, False) if is_power else None
    is_flipped = rule.prior is beta and param == call("-", ONE, draw)
    return _Match(observe, rule, ONE, others, is_flipped) if is_flipped or param == draw else None


def _marginal(
    match: _Match,
    sample: Sample,
    family: str,
    before: Sequence[Term],
    after: Sequence[Term],
    exponent: float,
    setting: Setting,
) -> Statement:
    """By its name, unless it is a constant, for which the ratio of the densities at one point keeps more digits."""
    observe, named = match.observe, _MARGINALS.get(match.rule.name)
    is_known = all(setting.data.knows(term) for term in (*before, *after))
    if named and not is_known and observe.times == ONE:
        return replace(observe, dist=named(*(before[::-1] if match.is_flipped else before), match.scale, *match.others))
    point = Symbol(sample.variable.name)
    log_likelihood = Lambda([point], replaced(observe.log_weight, {sample.draw: power(point, exponent)}))
    weight = call("log-marginal", call(family, *before), call(family, *after), log_likelihood)
    return Factor(observe.site, observe.context, weight)
