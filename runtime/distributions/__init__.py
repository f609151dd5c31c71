"""Every distribution. To add one, declare a `Family` in one of these modules."""

from ppc.runtime.distributions import continuous, discrete, multivariate, processes, truncation
from ppc.runtime.distributions.family import Dist, Family, Noise, distribution

__all__ = ["FAMILIES", "Dist", "Family", "Noise", "distribution"]

_MODULES = (continuous, discrete, multivariate, processes, truncation)
FAMILIES = tuple({entry: None for module in _MODULES for entry in vars(module).values() if isinstance(entry, Family)})
