"""The IR: ten kinds of node, each with its place in the source.

Every binder has a `Var` of its own, so names play no part in meaning. `simple` marks a node whose
evaluation calls no function of the program, and so needs no room on the evaluator's stack.
`operands` are the children that are evaluated before the node itself acts.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeAlias

from ppc.grammar.errors import Span
from ppc.grammar.forms import Form
from ppc.grammar.values import Value


class Role(Enum):
    """What a local of the library is to the compiler. It is declared as metadata, such as `^{:role :memo-cell}`."""

    ITERATION_COUNT = "iteration-count"  # the most iterations that the loops in its scope take
    MEMOISED = "memoised"  # the function that `mem` returns
    MEMO_CELL = "memo-cell"  # where that keeps its values
    MEMO_FUNCTION = "memo-function"  # the function that `mem` was given


@dataclass(slots=True, eq=False)
class Var:
    name: str
    is_named: bool = True  # by the user, rather than by a macro or the compiler
    role: Role | None = None


@dataclass(eq=False)
class Builtin:
    """A function that the runtime provides. A simple one never calls back into the program."""

    name: str
    simple: bool


@dataclass(eq=False)
class Definition:
    """A top-level name. Its form is expanded when first needed, so unused code does no harm."""

    name: str
    span: Span
    expand: Callable[[], "Node"]

    @cached_property
    def node(self) -> "Node":
        return self.expand()


@dataclass(slots=True, eq=False)
class Const:
    span: Span
    value: Value
    simple: ClassVar[bool] = True


@dataclass(slots=True, eq=False)
class Local:
    span: Span
    var: Var
    simple: ClassVar[bool] = True


@dataclass(slots=True, eq=False)
class Global:
    span: Span
    target: Builtin | Definition
    simple: bool = field(init=False)

    def __post_init__(self) -> None:
        self.simple = isinstance(self.target, Builtin)


@dataclass(slots=True, eq=False)
class If:
    span: Span
    test: "Node"
    then: "Node"
    otherwise: "Node"
    simple: ClassVar[bool] = False

    @property
    def operands(self) -> Sequence["Node"]:
        return (self.test,)


@dataclass(slots=True, eq=False)
class Let:
    """Bindings in order. One with no `Var` is evaluated only for its effect."""

    span: Span
    bindings: Sequence[tuple[Var | None, "Node"]]
    body: "Node"
    simple: ClassVar[bool] = False


class Arity(NamedTuple):
    params: Sequence[Var]
    is_variadic: bool  # the last parameter takes the remaining arguments
    body: "Node"

    @property
    def fixed(self) -> int:
        return len(self.params) - self.is_variadic

    def takes(self, count: int) -> bool:
        return count == self.fixed or (self.is_variadic and count > self.fixed)


@dataclass(eq=False)
class Fn:
    span: Span
    arities: Sequence[Arity]
    itself: Var | None = None
    name: str = "this function"
    simple: ClassVar[bool] = True

    @cached_property
    def free(self) -> Sequence[Var]:
        return free_vars(self)

    @property
    def is_memoised(self) -> bool:
        return self.itself is not None and self.itself.role is Role.MEMOISED


@dataclass(slots=True, eq=False)
class Call:
    span: Span
    function: "Node"
    args: Sequence["Node"]
    simple: bool = field(init=False)

    def __post_init__(self) -> None:
        target = self.function.target if isinstance(self.function, Global) else None
        self.simple = isinstance(target, Builtin) and target.simple and all(arg.simple for arg in self.args)

    @property
    def operands(self) -> Sequence["Node"]:
        return (self.function, *self.args)


@dataclass(slots=True, eq=False)
class Loop:
    """The initial values are evaluated outside the loop's own bindings."""

    span: Span
    params: Sequence[Var]
    inits: Sequence["Node"]
    body: "Node"
    simple: ClassVar[bool] = False

    @property
    def operands(self) -> Sequence["Node"]:
        return self.inits


@dataclass(slots=True, eq=False)
class Recur:
    """Always in tail position of the innermost loop."""

    span: Span
    args: Sequence["Node"]
    simple: ClassVar[bool] = False

    @property
    def operands(self) -> Sequence["Node"]:
        return self.args


@dataclass(slots=True, eq=False)
class Catch:
    span: Span
    tag: "Node"
    body: "Node"
    simple: ClassVar[bool] = False

    @property
    def operands(self) -> Sequence["Node"]:
        return (self.tag,)


Node: TypeAlias = Const | Local | Global | If | Let | Fn | Call | Loop | Recur | Catch


@dataclass(frozen=True, eq=False)
class Query:
    """`params` are the unbound parameters. `pattern` takes them from one value, as written in the source."""

    name: str
    span: Span
    params: Sequence[Var]
    body: Node
    pattern: Form | None = None
    log_evidence: float = 0.0


def let(span: Span, bindings: Sequence[tuple[Var | None, Node]], body: Node) -> Node:
    """A `Let` in normal form: never empty, never directly around another, and with its effects in one list."""
    if isinstance(body, Let):
        bindings, body = [*bindings, *body.bindings], body.body
    flat: list[tuple[Var | None, Node]] = []
    for var, init in bindings:
        is_nested = var is None and isinstance(init, Let) and not binders(init)
        flat += [(None, part) for part in children(init)] if is_nested else [(var, init)]
    flat = [(var, init) for var, init in flat if var or not isinstance(init, Const)]
    return Let(span, flat, body) if flat else body


def callee(node: Node) -> str | None:
    """The name of the built-in or library function that a node calls."""
    if isinstance(node, Call) and isinstance(node.function, Global) and is_standard(node.function.target):
        return node.function.target.name
    return None


def is_standard(target: Builtin | Definition) -> bool:
    return isinstance(target, Builtin) or target.span.source.is_library


def children(node: Node) -> Sequence[Node]:
    """In the order of evaluation."""
    match node:
        case Call():
            return [node.function, *node.args]
        case If():
            return [node.test, node.then, node.otherwise]
        case Let():
            return [*(init for _, init in node.bindings), node.body]
        case Fn():
            return [arity.body for arity in node.arities]
        case Loop():
            return [*node.inits, node.body]
        case Recur():
            return node.args
        case Catch():
            return [node.tag, node.body]
    return ()


def with_children(node: Node, parts: Sequence[Node], rename: Callable[[Var], Var] = lambda var: var) -> Node:
    """The same node over other children, its binders passed through `rename`."""
    match node:
        case Call():
            return Call(node.span, parts[0], parts[1:])
        case If():
            return If(node.span, *parts)
        case Let():
            bound = [var and rename(var) for var, _ in node.bindings]
            return let(node.span, list(zip(bound, parts[:-1], strict=True)), parts[-1])
        case Fn():
            arities = [
                Arity([rename(var) for var in arity.params], arity.is_variadic, body)
                for arity, body in zip(node.arities, parts, strict=True)
            ]
            return replace(node, arities=arities, itself=node.itself and rename(node.itself))
        case Loop():
            return Loop(node.span, [rename(var) for var in node.params], parts[:-1], parts[-1])
        case Recur():
            return Recur(node.span, parts)
        case Catch():
            return Catch(node.span, *parts)
    return node


def binders(node: Node) -> Sequence[Var]:
    match node:
        case Let():
            return [var for var, _ in node.bindings if var]
        case Fn():
            return [*filter(None, [node.itself]), *(var for arity in node.arities for var in arity.params)]
        case Loop():
            return node.params
    return ()


def walk(root: Node) -> Iterator[Node]:
    """Every node, parents first."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        waiting.extend(reversed(children(node)))


def free_vars(root: Node) -> list[Var]:
    bound: set[Var] = set()
    free: dict[Var, None] = {}
    for node in walk(root):
        bound.update(binders(node))
        if isinstance(node, Local) and node.var not in bound:
            free[node.var] = None
    return list(free)


def substitute(root: Node, values: Mapping[Var, Node]) -> Node:
    """A copy with binders of its own, and with `values` in place of free variables."""
    fresh: dict[Var, Var] = {}

    def copy(node: Node) -> Node:
        if isinstance(node, Local):
            return Local(node.span, fresh[node.var]) if node.var in fresh else values.get(node.var, node)
        fresh.update((var, replace(var)) for var in binders(node))
        return with_children(node, [copy(child) for child in children(node)], fresh.__getitem__)

    return copy(root)


def tails(node: Node) -> list[Node]:
    """The expressions whose value may be the node's value."""
    if isinstance(node, If):
        return [*tails(node.then), *tails(node.otherwise)]
    return tails(node.body) if isinstance(node, Let) else [node]


def rewrite_tails(node: Node, rewrite: Callable[[Node], Node]) -> Node:
    if isinstance(node, If):
        return If(node.span, node.test, rewrite_tails(node.then, rewrite), rewrite_tails(node.otherwise, rewrite))
    if isinstance(node, Let):
        return let(node.span, node.bindings, rewrite_tails(node.body, rewrite))
    return rewrite(node)


def own_recurs(root: Node) -> list[Recur]:
    """The `Recur` nodes that belong to no loop inside `root`."""
    found, waiting = [], [root]
    while waiting:
        node = waiting.pop()
        if isinstance(node, Recur):
            found.append(node)
        waiting.extend(node.inits if isinstance(node, Loop) else children(node))
    return found


def needed_definitions(root: Node) -> list[Definition]:
    """The user's definitions that a node can reach, each after those that it uses, cycles aside."""
    order: list[Definition] = []
    seen: set[Definition] = set()
    path: list[tuple[Definition | None, Iterator[Node]]] = [(None, walk(root))]
    while path:
        for node in path[-1][1]:
            target = node.target if isinstance(node, Global) else None
            if isinstance(target, Definition) and not is_standard(target) and target not in seen:
                seen.add(target)
                path.append((target, walk(target.node)))
                break
        else:
            order.extend(filter(None, [path.pop()[0]]))
    return order


def walk_program(root: Node) -> Iterator[Node]:
    """Every node of `root` and of the user's definitions that it can reach."""
    yield from walk(root)
    for definition in needed_definitions(root):
        yield from walk(definition.node)


def constants(root: Node) -> Iterator[Value]:
    """Those of `walk_program`, bound data included."""
    return (node.value for node in walk_program(root) if isinstance(node, Const))


def observed_family(node: Node) -> Node | None:
    """The name of the distribution in `(observe (name ...) value)`."""
    is_observe = isinstance(node, Call) and callee(node) == "observe" and len(node.args) == 2
    dist = node.args[0] if isinstance(node, Call) and is_observe else None
    return dist.function if isinstance(dist, Call) and callee(dist) else None
