"""IR to readable Anglican, which reads back as the same IR."""

import re
from collections import deque
from collections.abc import Sequence
from itertools import islice

from ppc.grammar import ir
from ppc.grammar.errors import Error, Span
from ppc.grammar.escaping import CONTROL, escaped
from ppc.grammar.forms import CORE
from ppc.grammar.layout import Doc, Group, paired, render, width
from ppc.grammar.naming import Names
from ppc.grammar.text import pr_str
from ppc.grammar.values import Keyed, Keyword, Map, Seq, Symbol, Value

Binding = tuple[ir.Var | None, ir.Node]

_MAX_ONE_LINE_IF = 40
_READABLE_NAME = re.compile(r"""(?!:)[^\s,";@^`~()\[\]{}\\]+(?<!:)""")
_BETWEEN_NAMES = re.compile(r"[ \n,'()\[\]{}]")
_NOT_A_SYMBOL = re.compile(r"([-+]?\d|[#']).*|nil|true|false")


def print_query(query: ir.Query, digits: int | None = None) -> str:
    """The query after the definitions that it needs."""
    definitions = ir.needed_definitions(query.body)
    nodes = [definition.node for definition in definitions]
    printer = _Printer(Names([*nodes, query.body], definitions, query.params), digits, query.params)
    later = set(definitions)
    docs: list[Doc] = []
    for definition, node in zip(definitions, nodes, strict=True):
        later.discard(definition)
        ahead = [part.target for part in ir.walk(node) if isinstance(part, ir.Global) and part.target in later]
        if ahead:
            docs.append(Group("(", ["declare", *map(printer.names.name, dict.fromkeys(ahead))], ")", "fill"))
        docs.append(printer.definition(definition, node))
    return "\n".join(_rendered(doc, query.span) + "\n" for doc in [*docs, printer.query(query)])


def print_value(value: Value, span: Span) -> str:
    """As `pr-str` does. But a name has no escapes, so one with a control character is printed as code that makes it."""
    text = pr_str(value)
    return _rendered(_Printer(Names([], [], []), None, []).data(value), span) if CONTROL.search(text) else text


def _rendered(doc: Doc, span: Span) -> str:
    """Only a name that no code can stand for, such as a variable's, can still have a control character."""
    text = render(doc)
    if escaped(text, keep="\n") == text:
        return text
    name = next(word for word in _BETWEEN_NAMES.split(text) if CONTROL.search(word))
    at = span.source.text.find(name)
    place = span if at < 0 else Span(span.source, at, at + len(name))
    raise Error(f"the name {name} has a control character, so it cannot be printed; rename it", place)


def _block(head: Sequence[Doc], body: Sequence[Doc], must_break: bool = True) -> Group:
    return Group("(", [*head, *body], ")", "block", len(head), must_break)


def _bindings(pairs: Sequence[Group]) -> Group:
    return Group("[", pairs, "]", "column", must_break=len(pairs) > 1)


def _map(items: Sequence[Doc]) -> Group:
    return Group("{", [paired(key, value) for key, value in zip(items[::2], items[1::2], strict=True)], "}", "column")


def _is_nil(node: ir.Node) -> bool:
    return isinstance(node, ir.Const) and node.value is None


def _leading_bindings(body: ir.Node) -> deque[Binding]:
    return deque(body.bindings if isinstance(body, ir.Let) else ())


def _with_bindings(body: ir.Node, bindings: deque[Binding]) -> ir.Node:
    return ir.let(body.span, list(bindings), body.body) if isinstance(body, ir.Let) else body


def _is_taken_apart(var: ir.Var, following: deque[Binding], uses: int) -> bool:
    """Whether all its uses are the `nth` calls of a vector pattern, one after another."""
    for position, (_, init) in enumerate(islice(following, uses)):
        args = init.args if isinstance(init, ir.Call) and ir.callee(init) == "nth" else ()
        if len(args) != 3 or not (isinstance(args[0], ir.Local) and args[0].var is var and _is_nil(args[2])):
            return False
        if not (isinstance(args[1], ir.Const) and pr_str(args[1].value) == str(position)):
            return False
    return 0 < uses <= len(following)


def _needs_quote(value: Value) -> bool:
    return isinstance(value, Symbol) or (isinstance(value, Seq) and not value.is_vector and value.size > 0)


def _is_readable(value: Value) -> bool:
    """Whether each keyword and symbol in it would be read back as itself."""
    waiting = [value]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Seq | Keyed):
            waiting += part if isinstance(part, Seq) else [each for entry in part.entries() for each in entry]
        elif isinstance(part, Keyword | Symbol):
            is_other = isinstance(part, Symbol) and _NOT_A_SYMBOL.fullmatch(part.name)
            if is_other or not (part.name.isprintable() and _READABLE_NAME.fullmatch(part.name)):
                return False
    return True


class _Printer:
    def __init__(self, names: Names, digits: int | None, params: Sequence[ir.Var]) -> None:
        # Only a query's parameter can hide `keyword`, but any name can hide `list` or `symbol`.
        self.keyword = CORE + "keyword" if any(var.name == "keyword" for var in params) else "keyword"
        self.names = names
        self.digits = digits

    def query(self, query: ir.Query) -> Doc:
        head: list[Doc] = ["defquery", query.name]
        if query.log_evidence:
            head.insert(1, f"^{{:log-evidence {self.data(query.log_evidence)}}}")
        body = self.body(query.body)
        if query.params:
            head.append(
                pr_str(query.pattern.quoted()) if query.pattern else self.vector([v.name for v in query.params])
            )
        elif isinstance(body[0], str) or body[0].opener != "(":
            head.append("[]")  # or the body would be read as the parameters
        return _block(head, body)

    def definition(self, definition: ir.Definition, node: ir.Node) -> Doc:
        name = self.names.name(definition)
        if isinstance(node, ir.Fn) and node.itself is None:
            return self.function(["defm" if len(node.arities) == 1 else "defn", name], node, must_break=True)
        return _block(["def", name], [self.expression(node)], must_break=False)

    def data(self, value: Value, is_quoted: bool = False) -> Doc:
        if not is_quoted and _needs_quote(value):
            if not _is_readable(value):
                if isinstance(value, Symbol):
                    return f"({CORE}symbol {pr_str(value.name)})"
                return Group("(", [CORE + "list", *map(self.data, value)], ")", "call")
            return Group("'", [self.data(value, True)], "", "column")
        if isinstance(value, Seq):
            items = [self.data(item, is_quoted) for item in value]
            return self.vector(items) if value.is_vector else Group("(", items, ")", "fill")
        if isinstance(value, Map):
            return _map([self.data(part, is_quoted) for entry in value.entries() for part in entry])
        if isinstance(value, Keyed):
            return Group("#{", [self.data(member, is_quoted) for member, _ in value.entries()], "}", "fill")
        if isinstance(value, Keyword) and not is_quoted and not _is_readable(value):
            return f"({self.keyword} {pr_str(value.name)})"
        if isinstance(value, float) and self.digits:
            value = float(f"{value:.{self.digits}g}")
        return pr_str(value)

    def vector(self, items: Sequence[Doc]) -> Group:
        return Group("[", items, "]", "fill" if all(isinstance(item, str) for item in items) else "column")

    def all(self, nodes: Sequence[ir.Node]) -> list[Doc]:
        return [self.expression(node) for node in nodes]

    def expression(self, node: ir.Node) -> Doc:
        match node:
            case ir.Const():
                return self.data(node.value)
            case ir.Local():
                return self.names.use(node.var)
            case ir.Global():
                return self.names.use(node.target)
            case ir.Call():
                return self.call(node)
            case ir.Recur():
                return Group("(", ["recur", *self.all(node.args)], ")", "call")
            case ir.Catch():
                return _block(["catch", self.expression(node.tag)], self.body(node.body))
            case ir.Fn():
                return self.function(["fn"], node, must_break=False)
            case ir.If():
                return self.conditional(node)
            case ir.Loop():
                with self.names.scope(node):
                    waiting, pairs = _leading_bindings(node.body), []
                    for var, init in zip(node.params, node.inits, strict=True):
                        value = self.expression(init)
                        pairs.append(paired(self.pattern(var, waiting), value))
                    return _block(["loop", _bindings(pairs)], self.body(_with_bindings(node.body, waiting)))
        forms = self.body(node)
        return forms[0] if len(forms) == 1 else _block(["do"], forms)

    def body(self, node: ir.Node, *, has_value: bool = True) -> list[Doc]:
        """The forms of an implicit `do`. Effects among the bindings are bound to `_`."""
        if not isinstance(node, ir.Let):
            return [self.expression(node)]
        if junction := self.junction(node):
            return [junction]
        named = [position for position, (var, _) in enumerate(node.bindings) if var]
        first, last = (named[0], named[-1] + 1) if named else (0, 0)
        before = [self.effect(init) for _, init in node.bindings[:first]]
        with self.names.scope(*[init for _, init in node.bindings[first:]], node.body):
            waiting, pairs = deque(node.bindings[first:last]), []
            while waiting:
                var, init = waiting.popleft()
                value = self.expression(init)
                pairs.append(paired(self.pattern(var, waiting), value))
            after = [self.effect(init) for _, init in node.bindings[last:]]
            if has_value or not after:
                after.append(self.expression(node.body))
        return [*before, _block(["let", _bindings(pairs)], after)] if pairs else after

    def effect(self, node: ir.Node) -> Doc:
        """A `doseq`, if the node is what one expands to."""
        function, *colls = ir.children(node)[1:] if ir.callee(node) == "map" else (node,)
        if len(colls) != 1 or not isinstance(function, ir.Fn) or function.itself or len(function.arities) > 1:
            return self.expression(node)
        params, is_variadic, body = function.arities[0]
        if len(params) != 1 or is_variadic or not isinstance(body, ir.Let) or not _is_nil(body.body):
            return self.expression(node)
        waiting, coll = _leading_bindings(body), self.expression(colls[0])
        with self.names.scope(body):
            pair = paired(self.pattern(params[0], waiting), coll)
            forms = self.body(_with_bindings(body, waiting), has_value=False)
        return _block(["doseq", _bindings([pair])], forms[:-1] if forms[-1] == "nil" else forms)

    def junction(self, node: ir.Let) -> Doc | None:
        """An `and` or an `or`, if the node is what one expands to."""
        (var, init), choice = node.bindings[0], node.body
        if len(node.bindings) > 1 or var is None or not isinstance(choice, ir.If) or self.names.uses_left(var) != 2:
            return None
        test, then, otherwise = (isinstance(part, ir.Local) and part.var is var for part in ir.children(choice))
        if not test or then == otherwise:
            return None
        head = "or" if then else "and"
        first, rest = self.all([init, choice.otherwise if then else choice.then])
        others = (
            rest.parts[1:] if isinstance(rest, Group) and rest.opener == "(" and rest.parts[:1] == [head] else [rest]
        )
        return Group("(", [head, first, *others], ")", "call")

    def conditional(self, node: ir.If) -> Doc:
        if isinstance(node.otherwise, ir.If):
            clauses = []
            rest: ir.Node = node
            while isinstance(rest, ir.If):
                clauses.append(paired(*self.all([rest.test, rest.then])))
                rest = rest.otherwise
            return _block(["cond"], [*clauses, paired(":else", self.expression(rest))])
        test = self.expression(node.test)
        if _is_nil(node.otherwise) or _is_nil(node.then):
            head, arm = ("when", node.then) if _is_nil(node.otherwise) else ("when-not", node.otherwise)
            return _block([head, test], self.body(arm))
        arms = self.all([node.then, node.otherwise])
        return _block(["if", test], arms, must_break=sum(map(width, [test, *arms])) > _MAX_ONE_LINE_IF)

    def call(self, node: ir.Call) -> Doc:
        head, *args = self.all([node.function, *node.args])
        is_constant = all(isinstance(arg, ir.Const) for arg in node.args)
        keys = node.args[::2]
        if ir.callee(node) == "vector" and not is_constant:
            return self.vector(args)
        if ir.callee(node) == "hash-map" and not is_constant and len(args) % 2 == 0:
            labels = {pr_str(key.value) for key in keys if isinstance(key, ir.Const)}
            if len(labels) == len(keys):
                return _map(args)
        return Group("(", [head, *args], ")", "call")

    def pattern(self, var: ir.Var | None, waiting: deque[Binding]) -> Doc:
        """A name, or a vector of patterns if the next bindings take the value apart. Those are used up."""
        if var is None:
            return "_"
        if var.is_named or not _is_taken_apart(var, waiting, self.names.uses_left(var)):
            return self.names.declare(var)
        items = []
        for _ in range(self.names.uses_left(var)):
            part, init = waiting.popleft()
            assert isinstance(init, ir.Call)
            self.expression(init.function)
            items.append(self.pattern(part, waiting))
        return self.vector(items)

    def function(self, head: list[Doc], node: ir.Fn, must_break: bool) -> Doc:
        with self.names.scope(node):
            if node.itself:
                head.append(self.names.declare(node.itself))
            arities = []
            for arity in node.arities:
                with self.names.scope(arity.body):
                    waiting = _leading_bindings(arity.body)
                    names = [self.pattern(var, waiting) for var in arity.params]
                    if arity.is_variadic:
                        names.insert(-1, "&")
                    arities.append([self.vector(names), *self.body(_with_bindings(arity.body, waiting))])
        if len(arities) > 1:
            return _block(head, [Group("(", arity, ")", "column") for arity in arities])
        params, *body = arities[0]
        return _block([*head, params], body, must_break or len(body) > 1)
