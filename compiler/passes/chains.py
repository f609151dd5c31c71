"""What the passes over Markov chains share."""

from collections.abc import Callable
from dataclasses import replace

from ppc.compiler.graph.integers import is_nonnegative, linear
from ppc.compiler.graph.loops import carried_in
from ppc.compiler.graph.model import Graph, Plate, Sample, variable_of, with_values
from ppc.compiler.graph.simplify import branch, call, replaced, substitute
from ppc.compiler.graph.terms import NIL, UNNAMED, ZERO, Draw, If, Index, Symbol, Term, Variable, walk
from ppc.compiler.passes.normalise import merged


def is_chain(sample: Sample) -> bool:
    return len(sample.context) == len(sample.plates) == 1 and sample.variable in sample.free


def previous_state(chain: Sample) -> If | None:
    """The term that is a starting value at first, and later the last iteration's draw."""
    carried = carried_in([chain.dist], chain.indices, [chain.variable])
    return next((term for term, following in carried.items() if following == chain.draw), None)


def first_state(graph: Graph, chain: Sample) -> Sample | None:
    """The draw from before the loop that the chain starts from."""
    previous = previous_state(chain)
    first = graph.samples.get(previous.then.variable) if previous and isinstance(previous.then, Draw) else None
    return first if first and not first.context else None


def with_first_state(graph: Graph, chain: Sample) -> tuple[Graph, Sample] | None:
    """The chain with that draw as its own first iteration, for a loop that reads each state before it steps."""
    first = first_state(graph, chain) if is_chain(chain) else None
    if first is None:
        return None
    index, size = chain.plates[0]
    name = first.variable.name if chain.variable.name == UNNAMED else chain.variable.name
    variable = variable_of(name, merged(branch(call("zero?", index), first.dist, chain.dist)))
    values: dict[Variable, Callable[..., Term]] = {
        first.variable: lambda: Draw(variable, [ZERO]),
        chain.variable: lambda at: Draw(variable, [call("inc", at)]),
    }
    later = substitute(with_values(chain.dist, values), {index: call("dec", index)})
    dist = merged(branch(call("zero?", index), first.dist, later))
    whole = Sample(chain.site, (Plate(index, call("inc", size)),), variable, dist)
    graph = graph.replaced([first, chain], [whole]).with_values(values)
    return graph, graph.samples[variable]


def lengthened(graph: Graph, chain: Sample) -> tuple[Graph, Sample]:
    """With as many steps as the loop that reads the states has iterations, if the further steps are like the others."""
    index, size = chain.plates[0]
    readers = [user.plates[0].size for user in graph.weighing_users([chain.variable]) if user.plates]
    longer = [each for each in readers if each != size and is_nonnegative(linear(each) - linear(size))]
    steps = [sample for sample in graph.samples.values() if sample.context == chain.context]
    own = {step.variable for step in steps}
    terms = [term for term in walk(*(step.dist for step in steps)) if index in term.free]
    earlier: dict[Term, Term] = {term: NIL for term in terms if isinstance(term, Draw) and term.variable in own}
    starts = {term: Symbol("start") for term in terms if term.op in ("zero?", "<") and _is_counted(term)}
    if not longer or any(index in replaced(step.dist, {**earlier, **starts}).free for step in steps):
        return graph, chain
    graph = graph.replaced(steps, [replace(step, context=(Plate(index, longer[0]),)) for step in steps])
    return graph, graph.samples[chain.variable]


def _is_counted(test: Term) -> bool:
    return all(isinstance(atom, Index) for side in test.operands for atom in linear(side).atoms)
