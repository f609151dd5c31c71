"""The architecture page's recipes, applied to a copy of the source, are all that a distribution and a rule need."""

import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scipy import integrate, stats
from support import assert_near

ROOT = Path(__file__).parent.parent
SCRIPT = """
import json, ppc
model = "(defquery q [] (let [a (sample (gamma 3 1))] (observe (lomax (* 2 a)) 0.4) {} a))"
ragged = "((fn go [] (if (sample (flip 0.5)) 0 (inc (go)))))"
runs = [ppc.compile(model.format("")).run()] + [
    ppc.compile(model.format(more), opt="none").run(seed=1, engine=engine, method=method, particles=2000)
    for more, engine, method in [("", "interpreter", "importance"), ("", "native", "tempered"), (ragged, "native", "smc")]
]
draws = ppc.compile("(defquery q [] (log1p (sample (lomax 4))))").run(seed=1, engine="native", particles=2000)
print(json.dumps([[each["result"].mean, each["result"].mcse, each.log_evidence, each.log_evidence_se, each.exact] for each in [*runs, draws]]))
"""


@pytest.mark.thorough
def test_the_recipes_add_a_family_and_a_rule(tmp_path):
    shutil.copytree(ROOT / "ppc", tmp_path / "ppc")
    recipes = re.findall(r"(?ms)^```diff\n--- (.*?)\n(.*?)^```", (ROOT / "docs/architecture.md").read_text())
    for name, diff in recipes:
        file = tmp_path / "ppc" / name
        for added, place in re.findall(r"(?m)((?:^\+.*\n)+) (.*\n)", diff):
            assert file.read_text().count(place) == 1
            file.write_text(file.read_text().replace(place, re.sub(r"(?m)^\+", "", added) + place))
    printed = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    *runs, draws = json.loads(printed)
    mass, first = (
        integrate.quad(lambda a, k=k: a**k * stats.gamma.pdf(a, 3) * stats.lomax.pdf(0.4, 2 * a), 0, 60)[0]
        for k in (0, 1)
    )
    assert [each[-1] for each in runs] == [True, False, False, False]
    for mean, error, log_evidence, log_evidence_error, _ in runs:
        assert_near(mean, error, first / mass)
        assert_near(log_evidence, log_evidence_error, math.log(mass))
    assert_near(*draws[:2], 1 / 4)
