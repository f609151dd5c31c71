"""Gives a model one form, however it is spelt, so that each later pass has one case to know."""

from dataclasses import replace
from types import MappingProxyType

from ppc.compiler.graph.integers import Linear, is_integer, is_nonnegative, linear
from ppc.compiler.graph.loops import moment_of
from ppc.compiler.graph.model import (
    Gain,
    Graph,
    Guard,
    Observe,
    Plate,
    Sample,
    Statement,
    terms_in,
    variable_of,
)
from ppc.compiler.graph.simplify import (
    ITEM,
    applied,
    branch,
    call,
    item,
    negated,
    position,
    replaced,
    size_of,
)
from ppc.compiler.graph.terms import (
    NIL,
    ONE,
    TRUE,
    ZERO,
    Draw,
    If,
    Index,
    Term,
    family_of,
    number_in,
    parameters_of,
    walk,
)
from ppc.compiler.passes.affine import expanded, is_positive, minus, separated
from ppc.compiler.passes.setting import Setting, exhaustively
from ppc.compiler.passes.shapes import is_number, with_shapes
from ppc.runtime.ops import Kind

RULE, RESIDUAL = "observing what it must equal", "observing the datum in a residual"
THRESHOLD = "the chance of passing a threshold"
_COMPARISONS = MappingProxyType({">": 1, ">=": 1, "<": -1, "<=": -1})  # 1 if the larger comes first


def normalise(graph: Graph, _: Setting) -> Graph:
    sized = graph.mapped(lambda term: with_shapes(term, graph))
    distributions = (_one_family, _coin, _survival, _residual, _independent_entries)
    return exhaustively(sized, *distributions, _exclusive, _drawn_once, _thresholded, _compared, _by_rows, _to_the_end)


# Distributions.


def merged(dist: Term) -> Term:
    """A choice between two distributions of one family is a choice between their parameters."""
    if not isinstance(dist, If):
        return dist
    then, otherwise = merged(dist.then), merged(dist.otherwise)
    if not family_of(then) or family_of(then) is not family_of(otherwise):
        return dist
    pairs = zip(then.operands, otherwise.operands, strict=True)
    return applied(then.args[0], [branch(dist.test, *pair) for pair in pairs])


def _one_family(graph: Graph, statement: Statement) -> Graph | None:
    if not isinstance(statement, Sample | Observe) or (dist := merged(statement.dist)) is statement.dist:
        return None
    return graph.replaced([statement], [replace(statement, dist=dist)])


def _coin(graph: Graph, statement: Statement) -> Graph | None:
    """`(discrete [(- 1 p) p])`."""
    if not isinstance(statement, Observe) or statement.dist.op != "discrete" or not family_of(statement.dist):
        return None
    weights = statement.dist.operands[0]
    if weights.op != "vector" or len(weights.operands) != 2:
        return None
    tails, heads = weights.operands
    if tails != call("-", ONE, heads) and heads != call("-", ONE, tails):
        return None
    return graph.replaced([statement], [replace(statement, dist=call("bernoulli", heads))])


def _survival(graph: Graph, statement: Statement) -> Graph | None:
    """Outliving a time, which has the chance `(exp (- x))`, is a Poisson count of zero."""
    if not isinstance(statement, Observe) or statement.dist.op != "flip" or not family_of(statement.dist):
        return None
    chance = statement.dist.operands[0]
    if statement.value != TRUE or chance.op != "exp" or len(chance.operands) != 1 or chance.is_data:
        return None
    scale, rest = separated(chance.operands[0], lambda term: term.is_data)
    if scale.op != "-" or not is_positive(rest):
        return None
    return graph.replaced(
        [statement], [replace(statement, dist=call("poisson", call("*", rest, minus(scale))), value=ZERO)]
    )


def _residual(graph: Graph, statement: Statement) -> Graph | None:
    """A normal's density is the same with its mean and its value swapped, so Gaussian variables move into the mean."""
    if not isinstance(statement, Observe) or statement.dist.op != "normal" or not family_of(statement.dist):
        return None
    (mean, sd), value = statement.dist.operands, statement.value
    if not any(graph.samples[x].dist.op in ("normal", "mvn") for x in value.variables if x in graph.samples):
        return None
    if value.op == "-" and len(value.operands) > 1 and value.operands[0].is_data:
        mean, value = call("+", mean, *value.operands[1:]), value.operands[0]
    elif mean.is_data:
        mean, value = value, mean
    else:
        mean, value = call("-", mean, value), ZERO
    swapped = replace(statement, dist=call("normal", mean, sd), value=value)
    return graph.rewritten(RESIDUAL, [statement], [swapped], Gain.FOR_A_RUN)


def _independent_entries(graph: Graph, statement: Statement) -> Graph | None:
    """An observed `mvn` whose covariance is a multiple of the identity is a plate of normals."""
    if not isinstance(statement, Observe) or statement.dist.op != "mvn" or not family_of(statement.dist):
        return None
    mean, covariance = statement.dist.operands
    factors = covariance.operands if covariance.op in ("mul", "emul", "scale") else [covariance]
    units = [factor for factor in factors if factor.op == "identity-matrix"]
    others = [factor for factor in factors if factor not in units]
    if len(units) != 1 or not all(is_number(factor, graph) for factor in others):
        return None
    plate = Plate(Index("i"), size_of(units[0]))
    if any(with_shapes(size, graph) != plate.size for size in map(size_of, (mean, statement.value))):
        return None
    centre = item(mean, plate.iteration)
    dist = call("normal", with_shapes(centre, graph), call("sqrt", call("*", *others)))
    rows = Observe(statement.site, (*statement.context, plate), dist, item(statement.value, plate.iteration))
    return graph.replaced([statement], [rows])


# Draws.


def _exclusive(graph: Graph, first: Statement) -> Graph | None:
    """Two draws in the arms of a test on the data are one draw."""
    guard = first.context[-1] if first.plates else None
    if not isinstance(first, Sample) or not isinstance(guard, Guard) or not guard.test.is_data:
        return None
    opposite = (*first.context[:-1], Guard(negated(guard.test)))
    others = [each for each in graph.samples.values() if each.context == opposite]
    second = next((each for each in others if family_of(merged(branch(guard.test, first.dist, each.dist)))), None)
    if second is None:
        return None
    dist = merged(branch(guard.test, first.dist, second.dist))
    variable = variable_of(first.variable.name, dist)
    graph = graph.replaced([first, second], [Sample(first.site, first.context[:-1], variable, dist)])
    return graph.with_values(dict.fromkeys([first.variable, second.variable], lambda *at: Draw(variable, at)))


def _drawn_once(graph: Graph, statement: Statement) -> Graph | None:
    """A draw that is made in one iteration alone, as at a change point, need not be in the loop."""
    match statement.context:
        case (Plate(index, _), Guard(test)) if isinstance(statement, Sample) and moment_of(test, index):
            if statement.dist.is_data and index not in statement.dist.free:
                once = replace(statement, context=())
                return graph.replaced([statement], [once]).with_values({once.variable: lambda *_: once.draw})
    return None


def _thresholded(graph: Graph, sample: Statement) -> Graph | None:
    """A normal draw that is only compared with a threshold is a coin."""
    if not isinstance(sample, Sample) or not (params := parameters_of(sample.dist, "normal")):
        return None
    variable, draw, users = sample.variable, sample.draw, graph.users([sample.variable])
    if variable not in graph.weighed or variable in graph.result.free or sample in users:
        return None
    terms = [term for user in users for term in user.terms]
    tests = [term for term in walk(*terms) if term.op in _COMPARISONS and variable in term.free]
    if (
        len(tests) != 1
        or len(tests[0].operands) != 2
        or any(variable in replaced(x, {tests[0]: NIL}).free for x in terms)
    ):
        return None
    larger, smaller = tests[0].operands[:: _COMPARISONS[str(tests[0].op)]]
    gap = call("-", larger, smaller)
    own = [each for each in expanded(gap, lambda term: variable not in term.free) if each.factors]
    if len(own) != 1 or own[0].factors != (draw,) or own[0].guard != TRUE or own[0].over:
        return None
    slope = next((each for each in (own[0].coefficient, minus(own[0].coefficient)) if is_positive(each)), None)
    if slope is None or not _is_known_at(graph, sample, replaced(gap, {draw: NIL})):
        return None
    dist = call("flip-logit", call("normal-log-odds", replaced(gap, {draw: params[0]}), call("*", slope, params[1])))
    coin = replace(sample, variable=variable_of(tests[0].note.name or "above", dist), dist=dist)
    graph = graph.rewritten(THRESHOLD, [sample], [coin])
    return graph.mapped(lambda term: replaced(term, {tests[0]: coin.draw}))


def _is_known_at(graph: Graph, sample: Sample, term: Term) -> bool:
    """Whether a draw can depend on the term, which its users work out inside its own context."""
    users, later = graph.users([sample.variable]), graph.descendants([sample.variable])
    if any(user.context[: len(sample.context)] != sample.context for user in users):
        return False
    has_own_indices = all(symbol in sample.indices for symbol in term.free if isinstance(symbol, Index))
    return has_own_indices and term.free.isdisjoint(later) and graph.are_unguarded(term)


def _compared(graph: Graph, statement: Statement) -> Graph | None:
    """A count or a coin that is only required to equal a datum is observed."""
    if not isinstance(statement, Observe) or statement.value.op != "=" or len(statement.value.operands) != 2:
        return None
    is_certain = statement.dist.op == "flip" and [*map(number_in, statement.dist.operands)] == [1]
    draw, datum = sorted(statement.value.operands, key=lambda side: side.is_data)
    sample = graph.samples.get(draw.variable) if isinstance(draw, Draw) else None
    if not is_certain or not sample or not datum.is_data or not all(x.is_data for x in terms_in(statement.context)):
        return None
    family = family_of(sample.dist)
    if (
        not family
        or family.kind not in (Kind.BOOL, Kind.INT)
        or (sample.context, sample.draw) != (statement.context, draw)
    ):
        return None
    if graph.users([sample.variable]) != [statement] or sample.variable in graph.result.free:
        return None
    if family.kind is Kind.INT and not is_integer(datum):  # a count never equals a float
        datum = branch(call("integer?", datum), datum, NIL)
    return graph.rewritten(RULE, [sample, statement], [replace(statement, dist=sample.dist, value=datum)])


# Loops.


def _by_rows(graph: Graph, statement: Statement) -> Graph | None:
    """A loop over the groups of `group-by`, and then over their members, is one loop over the rows."""
    if statement.defined or len(statement.context) < 2 or len(statement.plates) < 2:
        return None
    outer, inner, *rest = statement.context
    if not isinstance(outer, Plate) or not isinstance(inner, Plate) or inner.size.op != "count":
        return None
    group = inner.size.operands[0]
    members = group.operands[0] if group.op == ITEM and group.operands[1] == outer.iteration else None
    if members is None or members.op != "ppc/members" or size_of(members) != outer.size:
        return None
    (keys, coll), row = members.operands, Index("i")
    flat = replace(statement, context=(Plate(row, size_of(coll)), *rest))
    flat = flat.mapped(lambda term: replaced(term, {item(group, inner.iteration): item(coll, row)}))
    if inner.iteration in flat.free:
        return None
    flat = flat.substituted({outer.iteration: position(call("distinct", keys), item(keys, row))})
    return graph.replaced([statement], [flat])


def _to_the_end(graph: Graph, statement: Statement) -> Graph | None:
    """A loop over the data that ends or starts at a random point is a loop over all of them, with a guard."""
    plate = statement.context[0] if statement.context else None
    if statement.defined or not isinstance(plate, Plate) or plate.size.is_data:
        return None
    (index, size), rest = plate, statement.context[1:]
    known = [part for part in size.operands if part.is_data]
    if size.op == "min" and known:
        end = call("min", *(part for part in size.operands if part not in known))
        context = (Plate(index, call("min", *known)), Guard(call("<", index, end)), *rest)
        return graph.replaced([statement], [replace(statement, context=context)])
    length = linear(size.operands[1] if size.op == "max" and list(size.operands[:-1]) == [ZERO] else size)
    start = Linear(0, {atom: -count for atom, count in length.atoms.items() if not atom.is_data})
    end = (length + start).term()
    if not start.atoms or not is_nonnegative(start) or not is_nonnegative(linear(end)):
        return None
    shifted = replace(statement, context=rest).substituted({index: call("-", index, start.term())})
    context = (Plate(index, end), Guard(negated(call("<", index, start.term()))), *shifted.context)
    return graph.replaced([statement], [replace(shifted, context=context)])
