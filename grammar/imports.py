"""What `ns`, `require` and `use` make of a name, and why some names can mean nothing here."""

import re
from collections.abc import Container, Sequence

from ppc.grammar.forms import OWN, Form, unqualified

_STANDARD_SPACES = ("clojure.core", "clojure.math", "anglican.", "embang.", "Math/", "StrictMath/", "FastMath/")
_JAVA = re.compile(r"\.[^.].*|.*[^.]\.|\.\.?|new|doto|proxy|instance\?|class|type|([a-z]+\.)*[A-Z]\w*/.+|java\..*")
_REFUSALS = {
    "it would change a value in place, which ppc cannot do; use loop, or store and retrieve":
        "atom swap! reset! ref ref-set alter commute dosync agent send volatile! vswap! vreset! set! aset binding "
        "alter-var-root with-redefs mset! assign! add! sub! mul! scale!",
    "a program cannot read or write files; pass the data with --data":
        "slurp spit read read-line line-seq with-open load load-file file-seq reader writer resource read-csv",
    "ppc has no exceptions; use (catch tag ...) and (throw tag value)": "try finally",
    "it belongs at the top level of a file; use let here": "def defn defn- defm defmacro defdist defproc defquery",
    "it must extend one of the file's own protocols, at the top level": "extend extend-type extend-protocol",
}  # fmt: skip


class Imports:
    def __init__(self) -> None:
        self.own: tuple[str, ...] = (OWN,)  # the prefixes of the file's own names
        self.space = OWN[:-1]  # of the latest ns form
        self.excluded: set[str] = set()  # names in full
        self.aliases: dict[str, str] = {}
        self.referred: dict[str, str] = {}  # names in full, by their short ones
        self.used: list[str] = []  # namespaces whose every name is referred

    def add(self, form: Form) -> None:
        if form.head in ("ns", "ns+"):
            self.own += tuple(f"{name.symbol}/" for name in form.items[1:2])
            self.space = self.own[-1][:-1]
        for clause in form.items[2:] if form.head in ("ns", "ns+") else [form]:
            verb = clause.head or (clause.items[0].keyword if clause.items else None)
            specs = [spec.items[-1] if spec.head == "quote" else spec for spec in clause.items[1:]]
            if verb == "alias" and len(specs) == 2 and specs[0].symbol and specs[1].symbol:
                self.aliases[specs[0].symbol] = specs[1].symbol
            for spec in specs if verb in ("require", "use") else ():
                self._add_spec(spec, "", verb == "use")

    def add_primitives(self, names: Sequence[Form]) -> None:
        """`with-primitive-procedures` brings `m/f` in as `f`."""
        full = [self.in_full(name.symbol) for name in names if name.symbol and name.symbol != unqualified(name.symbol)]
        self.referred.update((unqualified(name), name) for name in full)

    def _add_spec(self, spec: Form, prefix: str, is_used: bool) -> None:
        first, *rest = spec.items or [spec]
        if first.symbol is None:
            return
        space = prefix + first.symbol
        if rest and rest[0].keyword is None:
            for inner in rest:
                self._add_spec(inner, space + ".", is_used)
            return
        options = {key.keyword: value for key, value in zip(rest[::2], rest[1::2], strict=False)}
        if "as" in options and options["as"].symbol:
            self.aliases[options["as"].symbol] = space
        listed = options.get("refer") or options.get("only")
        if listed and listed.keyword is None:
            self.referred.update((name.symbol, f"{space}/{name.symbol}") for name in listed.items if name.symbol)
        elif listed or is_used:
            self.used.append(space)
        for hiding in ("exclude", "rename"):
            names = options[hiding].items[:: 2 if hiding == "rename" else 1] if hiding in options else ()
            self.excluded.update(f"{space}/{name.symbol}" for name in names)
        for old, new in options["rename"].pairs("names") if "rename" in options else ():
            self.referred.pop(old.symbol or "", None)
            self.referred[new.symbol or ""] = f"{space}/{old.symbol}"

    def local(self, name: str) -> str:
        """The name without the file's own namespace."""
        is_own = name.startswith(self.own) and name.partition("/")[0] not in self.aliases
        return unqualified(name) if is_own else name

    def in_full(self, name: str) -> str:
        alias, slash, rest = name.partition("/")
        return self.aliases.get(alias, alias) + slash + rest if rest else self.referred.get(name, name)

    def standard(self, name: str, library: Container[str]) -> str | None:
        """Its name in the library, if it is there."""
        full = re.sub(r"^(java\.lang|org\.apache\.commons\.math3\.\w+)\.", "", self.in_full(name))
        used = [f"{space}/{full}" for space in reversed(self.used)]
        candidates = [*(each for each in used if each not in self.excluded), full]
        candidates += [unqualified(full)] if full.startswith(_STANDARD_SPACES) else []
        return next((each for each in candidates if each in library), None)

    def why_unknown(self, name: str) -> str | None:
        full = self.in_full(name)
        for reason, names in _REFUSALS.items():
            if unqualified(full) in names.split():
                return f"cannot use {name}: {reason}"
        if _JAVA.fullmatch(full):
            return f"unknown name {name}; ppc has no Java objects"
        if full != unqualified(full) and not full.startswith(_STANDARD_SPACES):
            return (
                f"unknown name {name}; it is from {full.partition('/')[0]}, and ppc loads no other files or libraries"
            )
        return None

    def doubt(self) -> str:
        """A clause for the message about an unknown name that a missing library may define."""
        missing = [space for space in self.used if not space.startswith((*_STANDARD_SPACES, "clojure.", "gorilla"))]
        return f" (it may be from {' or '.join(missing)}, and ppc loads no other files)" if missing else ""
