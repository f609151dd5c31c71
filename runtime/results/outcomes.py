"""Takes a query's result and predictions apart into named values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from ppc.grammar.text import display, pr_str
from ppc.grammar.values import Keyword, Map, Seq, Value, identity, is_method_key
from ppc.runtime.values import ABSENT, Choice, Composite, Memo, Primitive, describe

Place = TypeVar("Place")

# A query that is checked returns a map with these two keys, or predicts under labels with this prefix.
RETURNED, LATENT, CHECK_OF = "what the query returns", "what the checks need", "the check of "


class Key(NamedTuple):
    """A map's key or a prediction's label: keys that print alike are still different."""

    text: str
    identity: object


# A path starts with whether it is a prediction. A prediction's label is followed by its count so far.
Path = tuple[int | Key, ...]


class Name(str):
    """A value's name. It remembers its parts, which the text cannot give back, as a key may hold brackets."""

    __slots__ = ("head", "steps")
    head: str
    steps: Path


def fields(
    place: Place,
    outcome: Value,
    alternatives: Callable[[Place, Choice], Iterable[tuple[Place, Value]]],
    whole: type | tuple[()] = (),
) -> Iterator[tuple[Path, Place, Value]]:
    """Each scalar of an outcome, with the particles that have it. A store of the type `whole` is not taken apart."""
    waiting: list[tuple[Path, Place, Value]] = [((), place, outcome)]
    while waiting:
        path, place, value = waiting.pop()
        if isinstance(value, Choice):
            inner = [(path, part, option) for part, option in alternatives(place, value)]
        elif isinstance(value, Seq) and isinstance(value.store, whole) and value.step == 1:
            inner = [(path, place, value.store[value.start : value.start + value.size])]
        elif isinstance(value, Seq):
            has_news = value.size < 100 or any(each is not None for each in value)  # mapping observe gives only nils
            inner = [((*path, index), place, each) for index, each in enumerate(value if has_news else ())]
        elif isinstance(value, Map | Memo):
            fields = [entry for entry in value.entries() if not is_method_key(entry[0])]
            inner = [((*path, Key(_text(key), identity(key))), place, each) for key, each in fields]
        else:
            if value is not ABSENT:
                yield path, place, value
            continue
        waiting += reversed(inner)


def label_of(value: Value) -> str:
    """How a value that is not a number is counted: data as it prints, and anything else by its kind."""
    return describe(value) if isinstance(value, Composite | Primitive) else pr_str(value)


def _text(key: Value) -> str:
    return key.name if isinstance(key, Keyword) else "nil" if key is None else display(key)


def is_for_checks(name: str) -> bool:
    return name.startswith((LATENT, CHECK_OF))


def names(paths: Sequence[Path]) -> list[str]:
    repeated = {path[1] for path in paths if path[0] and path[2]}
    taken: dict[str, None] = {}
    for is_prediction, *steps in paths:
        if is_prediction and steps[0] not in repeated:
            del steps[1]
        if steps and steps[0] == (RETURNED, RETURNED):
            del steps[0]
        first = steps[0] if steps else None
        head, others = (first.text, steps[1:]) if isinstance(first, Key) else ("result", steps)
        name = Name(head + "".join([f"[{step.text if isinstance(step, Key) else step}]" for step in others]))
        while name in taken:
            name = Name(name + "'")
        name.head, name.steps = head, tuple(others)
        taken[name] = None
    return list(taken)
