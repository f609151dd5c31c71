"""What top-level forms do, as far as their shape tells. A search of the text comes first, to spare reading them."""

import math
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence

from ppc.grammar import extensions, records
from ppc.grammar.errors import Error
from ppc.grammar.forms import Form, build, unqualified
from ppc.grammar.skimming import complete
from ppc.grammar.values import Keyword

FUNCTION_HEADS = ("defn", "defn-", "defm", "def-cps-fn", "defmacro")
RECORD_HEADS = ("defdist", "defproc", "defprotocol", "defrecord", "deftype")
DEFINITION_HEADS = frozenset(["def", "defonce", "defmulti", "defquery", *FUNCTION_HEADS, *RECORD_HEADS])
IMPORT_HEADS = ("ns", "ns+", "use", "require", "alias")
WRAPPERS = ("do", "time", "with-primitive-procedures")
_DECLARATION_HEADS = frozenset([*DEFINITION_HEADS, *IMPORT_HEADS, "declare"])
_CHANGERS = {"alter-var-root": 1, "var-set": 1, ".bindRoot": 1, "intern": 2}  # and where each has its name
# These change an array or a matrix in place.
_MUTATORS = (
    "aset", "aset-double", "aset-float", "aset-int", "aset-long", "aset-boolean",
    "mset!", "assign!", "fill!", "add!", "sub!", "mul!", "div!", "scale!", "emap!", "set-row!", "set-column!",
)  # fmt: skip
CHANGING_HEADS = frozenset([*_CHANGERS, *_MUTATORS, *extensions.HEADS, "eval", "defmethod"])
_DECLARES = re.compile(
    rf"\([\s,]*+(?:[\w.-]++/)?(?:def(?!ault)|declare|(?:{'|'.join(map(re.escape, sorted(CHANGING_HEADS)))})\s)"
)
_WRAPPING_DEF = re.compile(r"\(\w+\s+(\^\S+\s+)*+\S+\s+(\((fn|fm|partial|query)\s|#\(|[^\s()]+\s*\))")


def top_level(forms: Iterable[Form]) -> Iterator[Form]:
    """The forms, with wrappers that only group them taken off."""
    for given in forms:
        is_wrapper = given.head in WRAPPERS
        form = complete(given) if is_wrapper and mentions(given, _DECLARES) else given
        if is_wrapper and any(map(is_declaration, form.walk())):
            has_names = form.head == "with-primitive-procedures"
            if has_names:
                yield build(("declare", Keyword("primitive"), *form.items[1].items), form.span)
            yield from top_level(form.items[1 + has_names :])
        else:
            yield form


def mentions(form: Form, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(form.span.source.text, form.span.start, form.span.end))


def may_define(form: Form, helpers: Collection[str]) -> bool:
    """Whether a definition, or the name of one of `helpers`, may be inside it."""
    span = form.span
    return bool(_DECLARES.search(span.source.text, span.start + 1, span.end)) or bool(
        helpers and _spells(form, helpers)
    )


def _spells(form: Form, names: Iterable[str]) -> bool:
    return any(form.span.source.text.find(name, form.span.start, form.span.end) >= 0 for name in names)


def is_declaration(form: Form) -> bool:
    return form.head in _DECLARATION_HEADS


def is_nameless(form: Form) -> bool:
    """Whether it is an unfinished definition, which nothing can need."""
    if (len(form.items) > 1 and form.items[1].symbol) or form.head not in DEFINITION_HEADS or form.head == "defquery":
        return False
    items = (form if len(form.items) > 1 else complete(form)).items
    return len(items) < 2 or items[1].symbol is None


def name_of(form: Form) -> str:
    if len(form.items) < 2 or (name := form.items[1].symbol) is None:
        raise Error(f"{form.head} needs a name", form.span)
    return name


def names_of(form: Form, name: str) -> list[str]:
    return list(dict(records.declared_by(form, name))) if form.head in RECORD_HEADS else [name]


def as_query(definition: Form) -> Form | None:
    """The `query` form that is a `def`'s value."""
    value = definition.items[-1]
    while value.head == "with-primitive-procedures":
        value = value.items[-1]
    return value if value.head == "query" else None


def is_function(form: Form) -> bool:
    """Whether it is a definition whose code runs only when called."""
    is_value = form.head in ("def", "defonce")
    return form.items[-1].head in ("fn", "fm", "query") if is_value else form.head in DEFINITION_HEADS


def code_in(form: Form) -> Iterator[Form]:
    """The form and its parts, without comments and quoted data."""
    waiting = [form]
    while waiting:
        part = waiting.pop()
        if part.head not in ("comment", "quote"):
            yield part
            waiting.extend(reversed(part.items))


def bound_in(form: Form) -> set[str | None]:
    """The names that a `let` or a `loop` inside the form binds."""
    lists = [part.items[1] for part in code_in(form) if part.head in ("let", "loop") and len(part.items) > 1]
    return {name.symbol for bindings in lists for pattern in bindings.items[::2] for name in pattern.walk()}


def mutated_by(form: Form) -> str | None:
    """The name whose value this very form changes in place."""
    return form.items[1].symbol if form.head in _MUTATORS and len(form.items) > 1 else None


def changed_by(form: Form) -> list[str]:
    """The names that this very form defines or alters."""
    if form.head == "eval":  # its code is quoted, and so is not looked at otherwise
        return [name for part in form.walk() if part.head != "eval" for name in changed_by(part)]
    if form.head == "defmethod" and len(form.items) > 1:  # a file's own multimethod is refused in any case
        return ["pr-str"] if unqualified(form.items[1].symbol or "") == "print-method" else []
    at = 1 if form.head in DEFINITION_HEADS else _CHANGERS.get(form.head or "")
    if at is None or len(form.items) <= at:
        return []
    target = form.items[at]
    is_quoted = any(part.head in ("var", "quote") for part in target.walk())
    name = list(target.walk())[-1].symbol if is_quoted else target.symbol
    return names_of(form, name) if name else []


def first_run(forms: Sequence[Form], query: str, start: int) -> Form | None:
    """The first form after offset `start` that gives the query to `doquery`, itself or through the file's functions."""
    runners, holders = _Carriers("doquery", forms), _Carriers(query, forms)
    for given in holders.users():
        if given.span.start > start and not _wraps(given) and holders.are_in(given) and runners.are_in(given):
            return given
    return None


class _Carriers:
    """A name, and the functions and aliases that lead to it. They are found in the order of the file, on demand."""

    def __init__(self, name: str, forms: Sequence[Form]) -> None:
        self._names, self._forms, self._next = {name}, forms, 0
        self._pattern = _spelling(self._names)

    def users(self, end: float = math.inf) -> Iterator[Form]:
        """The further forms before offset `end` that spell one of the names."""
        while self._next < len(self._forms) and (form := self._forms[self._next]).span.start < end:
            self._next += 1
            if mentions(form, self._pattern) and form.head not in ("comment", "defquery", *IMPORT_HEADS):
                if _wraps(form) and self._names & _names_used(form):
                    self._names.add(name_of(complete(form)))
                    self._pattern = _spelling(self._names)
                yield form

    def are_in(self, form: Form) -> bool:
        used = _names_used(form)
        if not used & self._names:
            deque(self.users(form.span.start), maxlen=0)
        return bool(used & self._names)


def _spelling(names: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(rf"{name}(?![\w-])(?<![\w-]{name})" for name in map(re.escape, names)))


def _wraps(form: Form) -> bool:
    """Whether it only gives a name to a function or to another name."""
    if form.head in ("def", "defonce"):
        return bool(_WRAPPING_DEF.match(form.span.source.text, form.span.start))
    return form.head in DEFINITION_HEADS


def _names_used(given: Form) -> set[str]:
    form = complete(given)
    parts = [part for each in (form.items[2:] if form.head in DEFINITION_HEADS else [form]) for part in code_in(each)]
    vectors = [part for part in parts if part.kind == "vector"] if _wraps(form) and is_function(form) else []
    parameters = {name.symbol for vector in vectors[:1] for name in vector.walk()}
    return {unqualified(part.symbol) for part in parts if part.symbol and part.symbol not in parameters}
