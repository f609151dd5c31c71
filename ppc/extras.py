"""Optional dependencies."""

from importlib.util import find_spec

from ppc.grammar.errors import Error


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise Error(f"{purpose} needs {module}; install it with: pip install 'ppc-lang[{extra}]'")
