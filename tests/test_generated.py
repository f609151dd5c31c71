"""On generated programs, every optimisation, engine and method agrees with plain importance sampling."""

import pytest
from generated import Generator
from support import assert_agree, mostly_later, run

import ppc


@pytest.mark.parametrize("seed", mostly_later(range(30), 5))
def test_all_ways_agree(seed):
    generator = Generator(seed)
    text, data, method = generator.program(), generator.data(), ("importance", "smc")[seed % 2]
    plain = {"opt": "none", "engine": "interpreter", "particles": 10_000}
    reference = run(text, data=data, **{**plain, "particles": 30_000}, method="importance", seed=2)
    results = [
        run(text, data=data, opt="none", engine="native", method=method),
        run(text, data=data, opt="dynamic", engine="interpreter", method=method, particles=5_000),
        run(text, data=data, opt=("auto", "both", "static")[seed % 3]),
        run(ppc.compile(text, data=data).source, **plain),
        run(ppc.compile(text).source, data=data, **plain),
    ]
    try:
        results.append(run(text, data=data, opt="dynamic", engine="native", method=method))
    except ppc.Error as error:
        assert "cannot be a native kernel" in error.message
    for result in results:
        assert_agree(result, reference)
