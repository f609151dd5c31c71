"""Matches the names in data, which are keys or column headers, to the names that a model uses."""

import re
from collections.abc import Collection, Sequence

from ppc.grammar.errors import Error, listed, suggestion


def with_near_match(name: str, parameters: Sequence[str]) -> str:
    near = suggestion(str(name), parameters).removeprefix("; ")
    return f"{name} ({near})" if near else name


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "-", name.strip().removeprefix(":").casefold())


class Matcher:
    """A name matches exactly, or else apart from case, a leading colon, and _ or a space for -."""

    def __init__(self, wanted: Collection[str]) -> None:
        self.wanted = dict.fromkeys(wanted)
        self._by_fold: dict[str, list[str]] = {}
        for name in self.wanted:
            self._by_fold.setdefault(_folded(name), []).append(name)

    def names(self, given: str) -> Sequence[str]:
        return [given] if given in self.wanted else self._by_fold.get(_folded(given), ())

    def positions(self, origin: str, given: Sequence[str], noun: str, prefers_exact: bool) -> dict[str, int]:
        """Where each wanted name is among those `given`."""
        found: dict[str, int] = {}
        exact = self.wanted.keys() & given if prefers_exact else set()
        for at, each in enumerate(given):
            names = [name for name in self.names(each) if name == each or name not in exact]
            if len(names) > 1:
                raise Error(f"the {noun} {each} of {origin} could be {' or '.join(names)}")
            if names and found.setdefault(names[0], at) != at:
                raise Error(f"{origin} has two {noun}s for {names[0]}: {noun}s {found[names[0]] + 1} and {at + 1}")
        return found

    def bound(self, origin: str, columns: Sequence[str]) -> dict[str, int]:
        """The column of each wanted name that has one. Some name must."""
        bound = self.positions(origin, columns, "column", prefers_exact=False)
        if not bound:
            has = ", ".join(with_near_match(column[:40], list(self.wanted)) for column in columns[:10]) or "none"
            needs = listed(list(self.wanted))
            wants = f"the model takes {needs}" if needs else "the model has nothing left to bind"
            raise Error(f"no column of {origin} binds anything: its columns are {has}, but {wants}")
        return bound

    def respelled(self, origin: str, columns: Sequence[str]) -> list[str]:
        """Columns as the keys of row maps: each as it is wanted, or else as it is written."""
        first: dict[str, int] = {}
        for at, column in enumerate(columns):
            if column and first.setdefault(column, at) != at:
                raise Error(f"{origin} has two columns named {column}: columns {first[column] + 1} and {at + 1}")
        names = {at: name for name, at in self.positions(origin, columns, "column", prefers_exact=True).items()}
        return [names.get(at, column.removeprefix(":")) for at, column in enumerate(columns)]
