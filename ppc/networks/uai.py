"""Reads the UAI competitions' formats: a MARKOV or BAYES model, and its evidence."""

import math
import re
from itertools import islice
from pathlib import Path

import numpy as np

from ppc.grammar.errors import Error, Source, Span, counted
from ppc.networks.structure import ProbabilityTable, Structure, bayesian, check_scope, weights

_MAX_LONE_STATES = 100_000  # of all the variables that are in no table, whose sizes nothing in the file backs
_TOKEN = re.compile(r"\S+")
_COMMENT = re.compile(r"#[^\r\n]*")


class _Tokens:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = _COMMENT.sub(lambda comment: " " * len(comment[0]), source.text)
        self._found = _TOKEN.finditer(self.text)
        self.span = Span(source, 0, 0)  # of the last one taken

    def _ended(self, what: str) -> Error:
        end = len(self.text.rstrip())
        return Error(f"the file ends too soon: expected {what}", Span(self.source, end, end))

    def word(self, what: str) -> str:
        found = next(self._found, None)
        if not found:
            raise self._ended(what)
        self.span = Span(self.source, *found.span())
        return found[0]

    def whole(self, what: str, low: int = 0, high: float = math.inf) -> int:
        word = self.word(what)
        if not (word.isascii() and word.isdigit() and len(word) < 19 and low <= int(word) <= high):
            limits = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
            raise Error(f"expected {what}, a whole number {limits}, but found {word[:40]}", self.span)
        return int(word)

    def stretch(self, size: int, what: str) -> tuple[int, int]:
        """Where the next `size` tokens lie."""
        last = next(islice(self._found, size - 1, size), None)
        if not last:
            raise self._ended(what)
        return self.span.end, last.end()

    def finish(self, after: str) -> None:
        if found := next(self._found, None):
            raise Error(f"expected nothing after {after}", Span(self.source, *found.span()))


def read_uai(source: Source) -> Structure:
    tokens = _Tokens(source)
    kind = tokens.word("MARKOV or BAYES").upper()
    if kind not in ("MARKOV", "BAYES"):
        raise Error("expected MARKOV or BAYES", tokens.span)
    sizes, declarations = [], []
    for variable in range(tokens.whole("the number of variables", 1)):
        sizes.append(tokens.whole(f"the number of states of x{variable}", 1))
        declarations.append(tokens.span)
    scopes = [_scope(tokens, len(sizes), kind == "BAYES") for _ in range(tokens.whole("the number of tables"))]
    tables = [_table(tokens, scope, [sizes[variable] for variable in scope]) for scope in scopes]
    tokens.finish("the last table")
    lone = set(range(len(sizes))).difference(*scopes)
    if sum(sizes[variable] for variable in lone) > _MAX_LONE_STATES + len(source.text):
        largest = max(lone, key=sizes.__getitem__)
        raise Error(f"x{largest} declares {sizes[largest]:,} states, but is in no table", declarations[largest])
    states = {size: tuple(map(str, range(size))) for size in set(sizes)}
    names = [f"x{variable}" for variable in range(len(sizes))]
    name = Path(source.name).stem.strip("<>")
    structure = Structure(name, source, names, [states[size] for size in sizes], tables, False)
    return bayesian(structure, declarations) if kind == "BAYES" else structure


def _scope(tokens: _Tokens, variables: int, needs_child: bool) -> tuple[int, ...]:
    size, span = tokens.whole("the number of variables in a table", int(needs_child)), tokens.span
    scope = tuple(tokens.whole("a variable", 0, variables - 1) for _ in range(size))
    check_scope(scope, span._replace(end=tokens.span.end))
    return scope


def _table(tokens: _Tokens, scope: tuple[int, ...], shape: list[int]) -> ProbabilityTable:
    what = f"the table of {', '.join(f'x{variable}' for variable in scope) or 'no variables'}"
    size, span = tokens.whole(f"the size of {what}"), tokens.span
    if size != math.prod(shape):
        raise Error(f"{what} needs {counted(math.prod(shape), 'number')}, but declares {size:,}", span)
    written = tokens.stretch(size, f"{counted(size, 'number')} for {what}")
    numbers = weights(tokens.source, *written)
    if len(numbers) != size:
        raise Error(f"{what} needs {counted(size, 'number')}, with decimal points and spaces between them", span)
    return ProbabilityTable(scope, np.array(numbers).reshape(shape), [written], np.arange(size).reshape(shape), span)


def read_evidence(source: Source, structure: Structure) -> list[tuple[int, int, Span]]:
    """Variables and their states. The older layout begins with the number of cases."""
    tokens = _Tokens(source)
    lines = [words for line in tokens.text.splitlines() if (words := line.split())]
    if not lines:
        return []
    has_cases = lines[0] == [str(len(lines) - 1)] and all(
        len(words) % 2 and words[0] == str(len(words) // 2) for words in lines[1:]
    )
    if has_cases and len(lines) > 2:
        tokens.word("the number of cases")
        raise Error(f"this file has {len(lines) - 1} cases; give one, or give a CSV file to --rows", tokens.span)
    if lines[0][0] == "1" and sum(map(len, lines)) % 2 == 0:
        tokens.word("the number of cases")
    observed = []
    for _ in range(tokens.whole("the number of observed variables")):
        variable, span = tokens.whole("a variable", 0, len(structure.names) - 1), tokens.span
        state = tokens.whole(f"a state of {structure.names[variable]}", 0, len(structure.states[variable]) - 1)
        observed.append((variable, state, span))
    tokens.finish(f"the {counted(len(observed), 'observation')} that the file declares")
    return observed
