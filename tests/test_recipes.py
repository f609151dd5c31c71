"""The architecture page's recipes, applied to a copy of the source, are all that a distribution, a rule and a pass need."""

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


PASS_SCRIPT = """
import json, ppc
text = ppc.compile("(defquery q [ys] (let [s (sample (uniform-continuous 1 2))] (doseq [y ys] (observe (laplace 1 s) y)) s))").source
print(json.dumps([text, ppc.compile(text, data={"ys": [0.5, 3.0]}).run().log_evidence]))
"""


def printed_with_the_recipes(folder, script):
    shutil.copytree(ROOT / "ppc", folder / "ppc")
    recipes = re.findall(r"(?ms)^```diff\n--- (.*?)\n(.*?)^```", (ROOT / "docs/architecture.md").read_text())
    for name, diff in recipes:
        file = folder / "ppc" / name
        if not file.exists():
            file.write_text(re.sub(r"(?m)^\+", "", diff))
        for added, place in re.findall(r"(?m)((?:^\+.*\n)+) (.*\n)", diff):
            assert file.read_text().count(place) == 1
            file.write_text(file.read_text().replace(place, re.sub(r"(?m)^\+", "", added) + place))
    return json.loads(
        subprocess.run([sys.executable, "-c", script], cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    )


@pytest.mark.thorough
def test_the_recipe_adds_a_pass(tmp_path):
    text, log_evidence = printed_with_the_recipes(tmp_path, PASS_SCRIPT)
    assert "sufficient-statistics" in text
    mass = integrate.quad(lambda scale: stats.laplace.pdf([0.5, 3.0], 1, scale).prod(), 1, 2)[0]
    assert log_evidence == pytest.approx(math.log(mass))


@pytest.mark.thorough
def test_the_recipes_add_a_family_and_a_rule(tmp_path):
    *runs, draws = printed_with_the_recipes(tmp_path, SCRIPT)
    mass, first = (
        integrate.quad(lambda a, k=k: a**k * stats.gamma.pdf(a, 3) * stats.lomax.pdf(0.4, 2 * a), 0, 60)[0]
        for k in (0, 1)
    )
    assert [each[-1] for each in runs] == [True, False, False, False]
    for mean, error, log_evidence, log_evidence_error, _ in runs:
        assert_near(mean, error, first / mass)
        assert_near(log_evidence, log_evidence_error, math.log(mass))
    assert_near(*draws[:2], 1 / 4)
