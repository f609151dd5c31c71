"""Macros: each rewrites a form to simpler forms, and returns a template for `forms.build`."""

from collections.abc import Callable, Sequence
from functools import partial
from types import MappingProxyType

from ppc.grammar.errors import Error
from ppc.grammar.forms import CONSTRUCTORS, MAX_NESTING, OWN, TOO_DEEP, Form, hidden, pairs
from ppc.grammar.values import Symbol

_NEVER_QUALIFIED = ("&", "if", "do", "def", "recur", "quote", "var", "catch", "throw", "try", "new")


def binding_pairs(bindings: Form) -> list[tuple[Form, Form]]:
    if bindings.kind != "vector":
        raise Error("expected a vector of bindings", bindings.span)
    return bindings.pairs("bindings")


def _one_binding(bindings: Form) -> tuple[Form, Form]:
    found = binding_pairs(bindings)
    if len(found) != 1:
        raise Error("expected exactly one binding", bindings.span)
    return found[0]


def _chain(form: Form, clauses: Sequence[tuple[object, object]], otherwise: object) -> object:
    if len(clauses) > MAX_NESTING:
        raise Error(TOO_DEEP, form.span)
    for test, result in reversed(clauses):
        otherwise = ("if", test, result, otherwise)
    return otherwise


def _cond(form: Form, *forms: Form) -> object:
    clauses = pairs(forms, "tests and results")
    has_default = bool(clauses) and (clauses[-1][0].keyword is not None or clauses[-1][0].value is True)
    return _chain(form, clauses[:-1], clauses[-1][1]) if has_default else _chain(form, clauses, None)


def _dispatch(form: Form, subject: Form, forms: Sequence[Form], test: Callable[[Form, Form], object]) -> object:
    value = hidden("subject", form.span)
    default = forms[-1] if len(forms) % 2 else ("no-matching-clause", value)
    clauses = [(test(value, left), right) for left, right in zip(forms[::2], forms[1::2], strict=False)]
    return ("let", [value, subject], _chain(form, clauses, default))


def _case(form: Form, subject: Form, *forms: Form) -> object:
    def matches(value: Form, label: Form) -> object:
        return ("or", *[("=", value, ("quote", item)) for item in (label.items if label.kind == "list" else [label])])

    return _dispatch(form, subject, forms, matches)


def _condp(form: Form, predicate: Form, subject: Form, *forms: Form) -> object:
    test = hidden("test", form.span)
    return ("let", [test, predicate], _dispatch(form, subject, forms, lambda value, left: (test, left, value)))


def _junction(is_and: bool, form: Form, *forms: Form) -> object:
    if len(forms) < 2:
        return forms[0] if forms else is_and or None
    value, rest = hidden("value", form.span), ("and" if is_and else "or", *forms[1:])
    return ("let", [value, forms[0]], ("if", value, rest, value) if is_and else ("if", value, value, rest))


def _if_let(needs_truth: bool, form: Form, bindings: Form, then: object, otherwise: object = None) -> object:
    pattern, init = _one_binding(bindings)
    value = hidden("value", form.span)
    test = value if needs_truth else ("some?", value)
    return ("let", [value, init], ("if", test, ("let", [pattern, value], then), otherwise))


def _threaded(is_last: bool, value: Form, step: Form) -> Form:
    head, *args = step.items if step.kind == "list" and step.items else [step]
    return Form("list", step.span, items=[head, *args, value] if is_last else [head, value, *args])


def _thread(is_last: bool, form: Form, value: Form, *steps: Form) -> object:
    for step in steps:
        value = _threaded(is_last, value, step)
    return value


def _rebind(name: Form, init: Form, steps: Sequence[object]) -> object:
    return ("let", [part for value in (init, *steps) for part in (name, value)], name)


def _thread_some(is_last: bool, form: Form, init: Form, *steps: Form) -> object:
    value = hidden("value", form.span)
    return _rebind(value, init, [("if", ("some?", value), _threaded(is_last, value, step)) for step in steps])


def _thread_cond(is_last: bool, form: Form, init: Form, *forms: Form) -> object:
    value, clauses = hidden("value", form.span), pairs(forms, "tests and steps")
    return _rebind(value, init, [("if", test, _threaded(is_last, value, step), value) for test, step in clauses])


def _for(form: Form, bindings: Form, body: object) -> object:
    """Inside out: `result` is one item until a filter or an inner binding makes it a sequence."""
    result, is_sequence = body, False
    modifiers: list[tuple[Form, Form]] = []
    for left, right in reversed(binding_pairs(bindings)):
        if left.keyword is not None:
            modifiers.append((left, right))
            continue
        goes_on: object = True
        for key, argument in modifiers:
            if key.keyword == "let":
                result, goes_on = ("let", argument, result), goes_on is True or ("let", argument, goes_on)
            elif key.keyword == "when":
                result, is_sequence = ("if", argument, result if is_sequence else [result]), True
                goes_on = goes_on is True or ("if", argument, goes_on, True)
            elif key.keyword == "while":
                goes_on = ("and", argument, goes_on)
            else:
                raise Error("expected :let, :when or :while", key.span)
        items = right if goes_on is True else ("take-while", ("fn", [left], goes_on), right)
        result = ("mapcat" if is_sequence else "map", ("fn", [left], result), items)
        is_sequence, modifiers = True, []
    if modifiers or not is_sequence:
        raise Error("expected a binding first", bindings.span)
    return result


def _dotimes(form: Form, bindings: Form, *body: Form) -> object:
    name, count = _one_binding(bindings)
    return ("doseq", [name, ("range", ("long", count))], *body)


def _letfn(form: Form, functions: Form, *body: Form) -> object:
    """The functions reach one another through one recursive function that makes them all."""
    if functions.kind != "vector" or not all(item.head and len(item.items) > 1 for item in functions.items):
        raise Error("expected a vector of (name [parameters] body) forms", functions.span)
    group = hidden("functions", form.span)
    unpack = [[item.items[0] for item in functions.items], (group,)]

    def function(name: Form, *parts: Form) -> object:
        arities = [parts] if parts[0].kind == "vector" else [part.items for part in parts]
        args = hidden("args", name.span)
        inner = ("fn", *[tuple(arity) for arity in arities])
        return ("fn", [Symbol("&"), args], ("let", unpack, ("apply", inner, args)))

    return ("let", [group, ("fn", group, [], [function(*item.items) for item in functions.items]), *unpack], *body)


def _in_template(name: str, template: Form) -> Symbol:
    """A name ending in # is the template's own. Any other is global, whatever is bound where it lands."""
    if name.endswith("#"):
        return Symbol(f"{name[:-1]}__{template.span.start}__auto__")
    return Symbol(name if name in _NEVER_QUALIFIED or "/" in name[:-1] or name[0] in "%." else OWN + name)


def _syntax_quote(form: Form, quoted: Form) -> object:
    if quoted.kind == "atom":
        return ("quote", _in_template(quoted.symbol, form) if quoted.symbol else quoted)
    if quoted.head == "unquote" and len(quoted.items) == 2:
        return quoted.items[1]
    pieces = [
        item.items[-1] if item.head == "unquote-splicing" else [_syntax_quote(form, item)] for item in quoted.items
    ]
    return ("apply", CONSTRUCTORS[quoted.kind], ("concat", *pieces))


def _assert(form: Form, test: Form, message: Form | None = None) -> object:
    return ("if", test, None, ("assertion-failed", message or Form("atom", test.span, test.span.text)))


def query_parts(parts: Sequence[Form]) -> tuple[Form | None, Sequence[Form]]:
    """The pattern for a query's one value, if it has any, and its body."""
    if len(parts) > 1 and isinstance(parts[0].value, str):
        parts = parts[1:]
    if parts and (parts[0].kind == "vector" or parts[0].symbol or (parts[0].kind == "map" and len(parts) > 1)):
        return parts[0], parts[1:]
    return next((each for part in parts for each in part.walk() if each.symbol == "$value"), None), parts


def _query(form: Form, *parts: Form) -> object:
    """As a value, a query is a function of its one value."""
    pattern, body = query_parts(parts)
    return ("fn", [pattern or hidden("value", form.span)], ("do", *body))


def _member(form: Form, owner: Form, member: Form, *args: Form) -> object:
    """`(. Math log x)` is `(Math/log x)`, and `(. object method)` is `(.method object)`."""
    name, *args_ = (*member.items, *args) if member.head else (member, *args)
    if not (owner.symbol or "").rpartition(".")[2][:1].isupper():
        return (Symbol(f".{name.symbol}"), owner, *args_)
    static = Symbol(f"{owner.symbol}/{name.symbol}")
    return static if not args_ and (name.symbol or "")[:1].isupper() else (static, *args_)


def with_conditions(conditions: Form, body: Sequence[Form]) -> object:
    """A function's body with its `:pre` and `:post` checks."""
    checks = {key.keyword: [("assert", test) for test in tests.items] for key, tests in conditions.pairs("conditions")}
    result = ("let", [Symbol("%"), ("do", *body)], *checks["post"], Symbol("%")) if "post" in checks else ("do", *body)
    return ("do", *checks.get("pre", ()), result)


MACROS: MappingProxyType[str, Callable[..., object]] = MappingProxyType({
    "do": lambda form, *body: ("let", [], *body),
    "when": lambda form, test, *body: ("if", test, ("do", *body)),
    "when-not": lambda form, test, *body: ("if", test, None, ("do", *body)),
    "if-not": lambda form, test, then, otherwise=None: ("if", test, otherwise, then),
    "if-let": partial(_if_let, True),
    "if-some": partial(_if_let, False),
    "when-let": lambda form, bindings, *body: ("if-let", bindings, ("do", *body)),
    "when-some": lambda form, bindings, *body: ("if-some", bindings, ("do", *body)),
    "cond": _cond,
    "case": _case,
    "condp": _condp,
    "and": partial(_junction, True),
    "or": partial(_junction, False),
    "->": partial(_thread, False),
    "->>": partial(_thread, True),
    "some->": partial(_thread_some, False),
    "some->>": partial(_thread_some, True),
    "cond->": partial(_thread_cond, False),
    "cond->>": partial(_thread_cond, True),
    "as->": lambda form, init, name, *steps: _rebind(name, init, steps),
    "for": _for,
    "doseq": lambda form, bindings, *body: ("do", _for(form, bindings, ("do", *body, None)), None),
    "dotimes": _dotimes,
    "letfn": _letfn,
    "fm": lambda form, *parts: ("fn", *parts),
    "query": _query,
    ".": _member,
    "time": lambda form, body: body,
    "lazy-seq": lambda form, *body: ("sequence", ("ppc/eagerly", ("fn", [], *body))),
    "lazy-cat": lambda form, *parts: ("concat", *parts),
    "delay": lambda form, *body: ("ppc/delay", ("fn", [], *body)),
    "var": lambda form, name: name,
    "syntax-quote": _syntax_quote,
    "assert": _assert,
    "condition": lambda form, test: ("observe", ("flip", 1), ("boolean", test)),
    "comment": lambda form, *ignored: None,
    "declare": lambda form, *ignored: None,
    "with-primitive-procedures": lambda form, names, *body: ("do", *body),
})  # fmt: skip
