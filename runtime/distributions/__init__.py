"""Every distribution. To add one, declare a `Family` in one of these modules."""

from types import MappingProxyType

from ppc.runtime.distributions import continuous, discrete, links, multivariate, ordinal, processes, truncation
from ppc.runtime.distributions.family import Dist, Family, Noise, distribution
from ppc.runtime.rare import Rare

__all__ = ["FAMILIES", "RARE_DENSITIES", "Dist", "Family", "Noise", "distribution"]

_MODULES = (continuous, discrete, links, multivariate, ordinal, processes, truncation)
FAMILIES = tuple({entry: None for module in _MODULES for entry in vars(module).values() if isinstance(entry, Family)})
# A summed program spells its densities out, so these are also functions of the library.
RARE_DENSITIES = MappingProxyType(
    {entry.name: entry for module in _MODULES for entry in vars(module).values() if isinstance(entry, Rare)}
)
