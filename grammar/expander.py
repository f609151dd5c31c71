"""Forms to IR: expands macros and patterns, and resolves every name."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from ppc.grammar import ir
from ppc.grammar.errors import Error, Span, counted, is_arity_fault
from ppc.grammar.forms import CONSTRUCTORS, CORE, MAX_NESTING, OWN, TOO_DEEP, Form, build, hidden, unqualified
from ppc.grammar.macros import MACROS, binding_pairs, with_conditions
from ppc.grammar.patterns import destructure, remaining, whole
from ppc.grammar.records import reify
from ppc.grammar.values import identity, seq

Scope = ChainMap[str, ir.Var]
_SPECIAL_FORMS = ("if", "let", "fn", "loop", "recur", "quote", "catch", "predict", "reify", "conditional")
SYNTAX = frozenset([*_SPECIAL_FORMS, *MACROS])


class Globals(Protocol):
    def resolve(self, name: str, span: Span, in_function: bool) -> ir.Node | None:
        """What a name means. Code in a function runs later than code outside one, and may see later definitions."""

    def query(self, name: str, span: Span) -> ir.Node | None: ...

    def defines(self, name: str) -> bool: ...

    def expand_macro(self, form: Form) -> Form | None:
        """What the form stands for, if it calls one of the program's macros."""

    def why_unknown(self, name: str, others: Iterable[str]) -> str:
        """A message. `others` are further names that may have been meant."""


class Expander:
    def __init__(self, namespace: Globals) -> None:
        self.namespace = namespace
        self.depth = 0
        self.functions = 0

    def top_level(self, forms: Sequence[Form], span: Span, scope: Scope) -> ir.Node:
        node = self._body(forms, span, scope)
        for stray in ir.own_recurs(node):
            raise Error("recur is outside any loop or function", stray.span)
        return node

    def expand(self, form: Form, scope: Scope) -> ir.Node:
        if form.kind == "atom":
            return ir.Const(form.span, form.value) if form.symbol is None else self._name(form, scope)
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise Error(TOO_DEEP, form.span)
        while (name := self._syntax(form, scope)) in MACROS:
            form = build(_invoke(MACROS[name], form), form.span)
        if form.head and form.items[0].symbol not in scope and (meant := self.namespace.expand_macro(form)):
            node = self.expand(meant, scope)
        elif name:
            node = _invoke(getattr(self, "_" + name), form, scope)
        elif form.kind == "atom":
            node = self.expand(form, scope)
        else:
            node = self._call(form, scope) if form.kind == "list" else self._collection(form, scope)
        self.depth -= 1
        return node

    def _syntax(self, form: Form, scope: Scope) -> str:
        """The macro or special form that a list starts with, unless the user has rebound its name."""
        if form.head not in SYNTAX:
            return ""
        written = form.items[0].value.name
        is_internal = written.startswith("ppc/")  # `ppc/delay` is the library's function, not the macro
        return "" if is_internal or written in scope or self.namespace.defines(written) else unqualified(written)

    def _name(self, form: Form, scope: Scope) -> ir.Node:
        name = form.value.name
        if name in scope:
            return ir.Local(form.span, scope[name])
        if node := self.namespace.resolve(name, form.span, self.functions > 0):
            return node
        name = name.removeprefix(CORE).removeprefix(OWN)
        if name in SYNTAX and name != ".":
            raise Error(f"{name} is syntax, not a value; wrap it in a function", form.span)
        others = [*(local for local in scope if " " not in local), *SYNTAX]
        raise Error(self.namespace.why_unknown(name, others), form.span)

    def _all(self, forms: Sequence[Form], scope: Scope) -> list[ir.Node]:
        return [self.expand(form, scope) for form in forms]

    def _call(self, form: Form, scope: Scope) -> ir.Node:
        if not form.items:
            return ir.Const(form.span, seq(()))
        return ir.Call(form.span, self.expand(form.items[0], scope), self._all(form.items[1:], scope))

    def _collection(self, form: Form, scope: Scope) -> ir.Node:
        items = self._all(form.items, scope)
        seen = set()
        for key in items[:: 2 if form.kind == "map" else 1] if form.kind != "vector" else ():
            if isinstance(key, ir.Const):
                if identity(key.value) in seen:
                    raise Error(f"{key.span.text} appears twice in this {form.kind}", key.span)
                seen.add(identity(key.value))
        constants = [Form("atom", item.span, item.value) for item in items if isinstance(item, ir.Const)]
        if len(constants) == len(items):
            return ir.Const(form.span, Form(form.kind, form.span, items=constants).quoted())
        return ir.Call(form.span, self.expand(build(CONSTRUCTORS[form.kind], form.span), scope), items)

    def _body(self, forms: Sequence[Form], span: Span, scope: Scope) -> ir.Node:
        *effects, result = self._all(forms, scope) or [ir.Const(span, None)]
        return ir.let(span, [(None, effect) for effect in effects], result)

    def _bind(self, pattern: Form, init: Form, scope: Scope) -> list[tuple[ir.Var | None, ir.Node]]:
        bindings: list[tuple[ir.Var | None, ir.Node]] = []
        for name, value in destructure(pattern, init):
            node = self.expand(value, scope)
            if isinstance(node, ir.Fn) and " " not in name.value.name:
                node.name = name.value.name
            bindings.append((declare(name, scope), node))
        return bindings

    def _quote(self, form: Form, scope: Scope, quoted: Form) -> ir.Node:
        return ir.Const(form.span, quoted.quoted())

    def _if(self, form: Form, scope: Scope, test: Form, then: Form, otherwise: Form | None = None) -> ir.Node:
        return ir.If(form.span, *self._all([test, then, otherwise or build(None, form.span)], scope))

    def _let(self, form: Form, scope: Scope, bindings: Form, *body: Form) -> ir.Node:
        scope = scope.new_child()
        bound = [each for pattern, init in binding_pairs(bindings) for each in self._bind(pattern, init, scope)]
        return _drop_unused_blanks(ir.let(form.span, bound, self._body(body, form.span, scope)))

    def _catch(self, form: Form, scope: Scope, tag: Form, *body: Form) -> ir.Node:
        return ir.Catch(form.span, self.expand(tag, scope), self._body(body, form.span, scope))

    def _predict(self, form: Form, scope: Scope, first: Form, second: Form | None = None) -> ir.Node:
        args = [first, second] if second else [build(("quote", first), first.span), first]
        return ir.Call(form.span, self.expand(build("predict", form.span), scope), self._all(args, scope))

    def _reify(self, form: Form, scope: Scope, *parts: Form) -> ir.Node:
        return self.expand(build(reify(form, *parts), form.span), scope)

    def _conditional(self, form: Form, scope: Scope, query: Form, *options: Form) -> ir.Node:
        """A query may have the name of a standard function. The algorithm and its options make no difference."""
        named = self.namespace.query(query.symbol, query.span) if query.symbol and query.symbol not in scope else None
        function = self.expand(build("conditional", form.span), scope)
        return ir.Call(form.span, function, [named or self.expand(query, scope)])

    def _recur(self, form: Form, scope: Scope, *args: Form) -> ir.Node:
        return ir.Recur(form.span, self._all(args, scope))

    def _parameters(self, patterns: Sequence[Form], body: Sequence[Form], span: Span, scope: Scope) -> ir.Arity:
        scope = scope.new_child()
        params = [declare(whole(pattern), scope) for pattern in patterns]
        parts = [each for part in patterns if not part.symbol for each in self._bind(part, whole(part), scope)]
        return ir.Arity(params, False, ir.let(span, parts, self._body(body, span, scope)))

    def _loop(self, form: Form, scope: Scope, bindings: Form, *body: Form) -> ir.Node:
        entries, inner = binding_pairs(bindings), scope.new_child()
        setup: list[tuple[ir.Var | None, ir.Node]] = []
        starts, inits = [], []
        for pattern, init in entries:
            setup += self._bind(whole(pattern), init, inner)
            inits.append(setup[-1][1])
            starts.append(self.expand(whole(pattern), inner))
            setup += [] if pattern.symbol else self._bind(pattern, whole(pattern), inner)
        params, _, node = self._parameters([pattern for pattern, _ in entries], body, form.span, scope)
        if {var for var, _ in setup}.isdisjoint(var for init in inits for var in ir.free_vars(init)):
            return _loop(form.span, params, inits, node)
        # An initial value uses an earlier one, so they are bound in order before the loop.
        return ir.let(form.span, setup, _loop(form.span, params, starts, node))

    def _fn(self, form: Form, scope: Scope, *parts: Form) -> ir.Node:
        scope = scope.new_child()
        itself = declare(parts[0], scope) if parts and parts[0].symbol else None
        parts = parts[1:] if itself else parts
        arities = [parts] if not parts or parts[0].kind != "list" else [part.items for part in parts]
        self.functions += 1
        node = ir.Fn(form.span, [self._arity(arity, form.span, scope) for arity in arities], itself)
        self.functions -= 1
        node.name = itself.name if itself else node.name
        return node

    def _arity(self, parts: Sequence[Form], span: Span, scope: Scope) -> ir.Arity:
        if not parts or parts[0].kind != "vector":
            raise Error("expected a vector of parameters", parts[0].span if parts else span)
        patterns, body = [pattern for pattern in parts[0].items if pattern.symbol != "&"], parts[1:]
        is_variadic = len(patterns) < len(parts[0].items)
        if is_variadic and (not patterns or [part.symbol == "&" for part in parts[0].items][-2:] != [True, False]):
            raise Error("exactly one parameter must follow &", parts[0].span)
        if len(body) > 1 and body[0].kind == "map":
            body = [build(with_conditions(body[0], body[1:]), span)]
        if is_variadic and patterns[-1].kind == "map":
            options = hidden("options", span)
            body = [build(("let", [patterns[-1], remaining(patterns[-1], options)], *body), span)]
            patterns[-1] = options
        params, _, node = self._parameters(patterns, body, span, scope)
        if not ir.own_recurs(node):
            return ir.Arity(params, is_variadic, node)
        outer = [ir.Var(var.name, var.is_named) for var in params]
        return ir.Arity(outer, is_variadic, _loop(span, params, [ir.Local(span, var) for var in outer], node))


def declare(name: Form, scope: Scope) -> ir.Var:
    written = name.value.name
    is_named = " " not in written and written[0] != "%" and not name.span.source.is_library
    scope[written] = ir.Var(written.split()[0].replace("%&", "more").replace("%", "arg"), is_named, _role(name))
    return scope[written]


def _role(name: Form) -> ir.Role | None:
    if not name.meta or not name.span.source.is_library:
        return None
    declared = {key.keyword: value.keyword for key, value in name.meta.pairs("metadata")}
    return ir.Role(declared["role"]) if "role" in declared else None


def _invoke(rule: Callable[..., object], form: Form, *context: Scope) -> Any:
    arguments = (form, *context, *form.items[1:])
    try:
        return rule(*arguments)
    except TypeError as fault:
        if not is_arity_fault(fault):
            raise
        raise Error(f"{form.head} cannot take {counted(len(form.items) - 1, 'form')}", form.span) from None


def _drop_unused_blanks(node: ir.Node) -> ir.Node:
    """Read `_ effect` in a let as the effect alone, which is how the printer writes one."""
    if not isinstance(node, ir.Let) or not any(var and var.name == "_" for var, _ in node.bindings):
        return node
    used = {part.var for part in ir.walk(node) if isinstance(part, ir.Local)}
    bindings = [(None if var and var.name == "_" and var not in used else var, init) for var, init in node.bindings]
    return ir.let(node.span, bindings, node.body)


def _loop(span: Span, params: Sequence[ir.Var], inits: Sequence[ir.Node], body: ir.Node) -> ir.Node:
    """A loop, or a recursive function if some `recur` is not in tail position, as Anglican allows."""
    recurs = ir.own_recurs(body)
    for recur in recurs:
        if len(recur.args) != len(params):
            raise Error(f"recur needs {len(params)} values here, but has {len(recur.args)}", recur.span)
    if set(recurs) <= set(ir.tails(body)):
        return ir.Loop(span, params, inits, body)
    again, targets = ir.Var("again", is_named=False), set(recurs)

    def call_again(node: ir.Node) -> ir.Node:
        parts = [call_again(child) for child in ir.children(node)]
        return (
            ir.Call(node.span, ir.Local(node.span, again), parts) if node in targets else ir.with_children(node, parts)
        )

    return ir.Call(span, ir.Fn(span, [ir.Arity(params, False, call_again(body))], again), inits)
