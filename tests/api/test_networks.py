"""Network files: reading them, answering them against enumeration, printing them, and fitting their tables."""

import math
import re
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from random_networks import DIALECTS, marginals, network
from support import assert_near

import ppc
from ppc.grammar.errors import Source
from ppc.networks import learning
from ppc.networks.bif import read_bif
from ppc.networks.uai import read_uai

GREENHOUSE = (Path(__file__).parents[2] / "programs/greenhouse.bif").read_text()
COIN = "variable a { type discrete [2] { h, t }; }\nprobability (a) { table 0.5, 0.5; }\n"
PAIR = COIN + "variable b { type discrete [2] { u, v }; }\n"
MARKOV = "MARKOV\n3\n2 2 3\n2\n2 0 1\n2 1 2\n4\n1 2 3 4\n6\n1 2 3 4 5 6\n"


def evidence_for(net, rng):
    evidence = net.cases(rng, 1, missing=0.6)[0]
    at = rng.integers(len(net.names))
    return evidence | {net.names[at]: {state: rng.uniform(0.1, 3) for state in net.states[at]}}


def assert_matches(result, net, joint):
    assert result.exact and result.log_evidence == pytest.approx(math.log(joint.sum()), abs=1e-9)
    for name, states, chances in zip(net.names, net.states, marginals(joint), strict=True):
        assert [result[name].probabilities.get(state, 0) for state in states] == pytest.approx(chances, abs=1e-9)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("seed", range(8))
def test_answers_match_enumeration(dialect, seed):
    rng = np.random.default_rng([seed, DIALECTS.index(dialect)])
    net = network(rng, dialect)
    evidence = evidence_for(net, rng)
    model, joint = ppc.compile(net.text, data=evidence), net.given(evidence)
    assert_matches(model.run(), net, joint)
    best = model.run(map=True)
    case = tuple(states.index(*best[name].probabilities) for name, states in zip(net.names, net.states, strict=True))
    assert [joint[case], math.exp(best.log_evidence)] == pytest.approx([joint.max()] * 2)
    alone = model.run(only=net.names[0])
    assert list(alone.values) == net.names[:1] and alone.log_evidence == pytest.approx(math.log(joint.sum()))
    assert list(alone[net.names[0]].probabilities.values()) == pytest.approx(marginals(joint)[0])


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("seed", range(3))
def test_the_printed_program_has_the_same_answer(dialect, seed):
    rng = np.random.default_rng([seed, DIALECTS.index(dialect), 1])
    net = network(rng, dialect, size=6)
    evidence = evidence_for(net, rng)
    assert_matches(ppc.compile(ppc.compile(net.text, data=evidence).source).run(), net, net.given(evidence))


def test_approximate_methods():
    rng = np.random.default_rng(3)
    net = network(rng, "markov", 6, zeros=0)
    model, joint = ppc.compile(net.text, observe=["x0=0"]), net.given({"x0": "0"})
    sampled = model.run(method="gibbs", seed=1)
    assert_near(sampled.log_evidence, sampled.log_evidence_se, math.log(joint.sum()))
    for name, chances in zip(net.names, marginals(joint), strict=True):
        assert_near(sampled[name].probabilities["0"], sampled[name].probabilities_se["0"], chances[0])
    on_a_tree = ppc.compile(MARKOV).run(method="bp")
    assert on_a_tree.log_evidence == pytest.approx(math.log(4 * 6 + 6 * 15)) and not sampled.exact


@pytest.mark.parametrize("method", ["exact", "gibbs", "bp"])
def test_every_method_names_impossible_evidence(method):
    text = PAIR + COIN.replace(" a ", " c ").replace("(a) { table 0.5, 0.5;", "(c | a) { (h) 1 0; (t) 0 1;")
    model = ppc.compile(text + "probability (b | a) { (h) 1 0; (t) 0 1; }", observe=["b=u", "c=t"])
    with pytest.raises(ppc.Error, match="b=u, c=t cannot hold together"):
        model.run(method=method, seed=1)


def test_everything_may_be_observed():
    result = ppc.compile(COIN, observe=["a=t"]).run()
    assert (result["a"].probabilities, result.log_evidence) == ({"h": 0, "t": 1}, math.log(0.5))


def test_a_long_chain_does_not_underflow():
    size = 3000
    scopes = "".join(f"2 {at} {at + 1}\n" for at in range(size - 1))
    text = f"MARKOV {size} {'2 ' * size} {size - 1}\n{scopes}{'4 1e-9 2e-9 2e-9 1e-9 ' * (size - 1)}"
    assert ppc.compile(text).run().log_evidence == pytest.approx(math.log(2) + (size - 1) * math.log(3e-9))


@pytest.mark.parametrize(
    ("text", "chances"),
    [
        (PAIR + "probability (b | a) { default 0.2 0.8; (t) 0.6 0.4; }", {"u": 0.4, "v": 0.6}),
        (PAIR + "probability (b | a) { table 0.2 0.6 0.8 0.4; }", {"u": 0.4, "v": 0.6}),
        ("probability (b) { table .33 .33 .33; } variable b { type discrete[3] {x y z} }", dict.fromkeys("xyz", 1 / 3)),
        ("variable b { type discrete[2] {very low, a/b}; property see http://x ;} probability (b) {table 1 0;}", {"very low": 1, "a/b": 0}),
        (PAIR.replace("h, t", "(0_5], (5_9)") + "probability (b|a) { ((0_5]) 1, 0; ((5_9)) 0, 1; }", {"u": 0.5, "v": 0.5}),
        (PAIR.replace("\n", "\r\n") + "PROBABILITY (b /* c */ | a) { (h) 1, /* ; */ 0; // }\r\n (t) 1E0, 0; };", {"u": 1, "v": 0}),
    ],
)  # fmt: skip
def test_other_spellings(text, chances):
    assert ppc.compile(text).run()["b"].probabilities == pytest.approx(chances)


def many_parents(count, body):
    parents = "".join(COIN.replace(" a ", f" a{at} ").replace("(a)", f"(a{at})") for at in range(count))
    return PAIR + parents + f"probability (b | {', '.join(f'a{at}' for at in range(count))}) {{ {body} }}"


@pytest.mark.parametrize(
    ("text", "message", "at"),
    [
        (PAIR + "probability (b | a) { (h) 0.5, 0.5; (t) 0.5, 0.4; }", "of b given a=t sum to 0.9, not 1", "0.5"),
        (PAIR + "probability (b | a) { table 0.2 0.8 0.6 0.4; }", "of b given a=h sum to 0.8", "0.2"),
        (PAIR + "probability (b | a) { (h) 0.5, 0.5; }", "of b given a=t are missing", "( b | a )"),
        (PAIR + "probability (b | a) { (h) 1, 0; (h) 0, 1; }", "this row twice", "(h) 0, 1;"),
        (PAIR + "probability (b | a) { (h) 1, 0; (T) 0, 1; }", "a has no state T; did you mean t", "T"),
        (PAIR + "probability (b | a) { (h) 1; }", "2 states, but this row has 1 number", "(h) 1;"),
        (PAIR + "probability (b | a) { (h, t) 1, 0; }", "names 2 states, for 1 parent", "h, t"),
        (PAIR + "probability (b | A) { table 1 1 0 0; }", "no variable is named A; did you mean a", "A"),
        (PAIR + "probability (b | a, a) { }", "one variable twice", "(b | a, a)"),
        (PAIR + "probability (b, a | a) { }", "one variable before the |", "(b, a | a)"),
        (PAIR + "probability (b | a) { table 1 0; }", "needs 4 numbers, but has 2", "table 1 0;"),
        (PAIR + "probability (b) { table -1 2; }", "not negative, but found -1", "-1"),
        (PAIR + "probability (b) { table 1 nan; }", "found nan", "nan"),
        (PAIR + "probability (b) { table 0.5, 0.", "ends too soon", "table"),
        (PAIR + "probability (b) { table 0.5, 0.5;", "ends too soon", ""),
        (PAIR + "probability (a) { table 1 0; }", "a already has a table, at line 2", "(a)"),
        (PAIR, "b has no table", "b"),
        (COIN + COIN, "a is declared twice", "a"),
        (COIN.replace("h, t", "h, h"), "one state twice", "h, h"),
        (COIN.replace("[2]", "[99999999999999]"), "but lists 2", "99999999999999"),
        (PAIR.replace("(a) { table", "(a | b) { default") + "probability (b | a) { default 1 0; }", "cycle: (a -> b -> a|b -> a -> b)", None),
        (many_parents(29, "default 1 0;"), "default rows may fill at most", None),
        (many_parents(29, "table 1 0;"), "needs 1,073,741,824 numbers", "table 1 0;"),
        (many_parents(29, ""), "are missing", None),
        (MARKOV[:-4], "ends too soon: expected 6 numbers for the table of x1, x2", ""),
        (MARKOV + "7", "nothing after the last table", "7"),
        (MARKOV.replace("2 1 2", "2 1 3"), "from 0 to 2, but found 3", "3"),
        (MARKOV.replace("\n6\n", "\n5\n"), "needs 6 numbers, but declares 5", "5"),
        ("MARKOV 999999999999 2 2", "ends too soon", ""),
        ("MARKOV 1 999999999999 0", "is in no table", "999999999999"),
        ("MARKOV 1 999999999999 1 1 0 999999999999 1 1", "ends too soon", ""),
        ("BAYES 1 2 1 1 0 2 0.5 0.7", "of x0 sum to 1.2", "0.5"),
    ],
    ids=lambda each: str(each)[-30:],
)  # fmt: skip
def test_faults_are_located(text, message, at):
    with pytest.raises(ppc.Error, match=message) as caught:
        ppc.compile(text)
    assert caught.value.span and (at is None or caught.value.span.text.replace(" ", "") == at.replace(" ", ""))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_mutated_files_give_results_or_located_errors(dialect, tmp_path):
    rng, outcomes = np.random.default_rng(DIALECTS.index(dialect)), Counter()
    text, file = network(rng, dialect, 4).text, tmp_path / ("m.uai" if dialect in ("bayes", "markov") else "m.bif")
    junk = ["", "", *'{}()[];,|"/#*-0 1\n\0é', "//", "/*", "1e999", "9" * 40, "default", "table", "property "]
    for _ in range(150):
        mutated = text
        for _ in range(rng.integers(1, 3)):
            at, other = rng.integers(len(mutated), size=2)
            new = mutated[other : other + 30] if rng.random() < 0.2 else junk[rng.integers(len(junk))]
            mutated = mutated[:at] + new + mutated[at + rng.choice([0, 1, 1, 5, 10**6]) :] + " "
        file.write_text(mutated)
        try:
            outcomes[math.isfinite(ppc.load(file).run().log_evidence)] += 1
        except ppc.Error as error:
            assert (error.span and str(error)) or "impossible" in error.message, mutated
            outcomes["error"] += 1
    assert outcomes.keys() == {True, "error"}


@pytest.mark.parametrize("text", ["2 0 1 2 2", "2\n0 1\n2 2\n", "1\n2 0 1 2 2\n", "1\n2\n0 1\n2 2"])
def test_both_layouts_of_evidence(text, tmp_path):
    (tmp_path / "e.evid").write_text(text)
    assert ppc.compile(MARKOV, evidence=tmp_path / "e.evid").run().log_evidence == pytest.approx(
        math.log(3 * 3 + 4 * 6)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [("2\n1 0 1\n0\n", "has 2 cases"), ("2 0 1", "ends too soon"), ("1 0 2", "a state of x0"), ("2 0 1 0 0", "twice")],
)
def test_bad_evidence_files(text, message, tmp_path):
    (tmp_path / "e.evid").write_text(text)
    with pytest.raises(ppc.Error, match=f"e.evid:.*{message}"):
        ppc.compile(MARKOV, evidence=tmp_path / "e.evid")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": ["soyl=dry"]}, "did you mean soil"),
        ({"observe": ["soil=Dry"]}, "did you mean dry"),
        ({"observe": ["heat==5"]}, "no state =5; its states are <15, 15-25, >25"),
        ({"observe": ["soil"]}, "VAR=STATE"),
        ({"observe": ["soil=dry"], "data": "{:soil :dry}"}, "soil is observed twice"),
        ({"data": {"sol": "dry"}}, "binds nothing.*did you mean soil"),
        ({"data": {"soil": {"dry": 1}}}, "one likelihood for each"),
        ({"data": {"soil": {"dry": 1, "damp": -1}}}, "soil=damp must be a number"),
        ({"data": {"soil": {"dry": 0, "damp": 0}, "heat": "<15"}}, "impossible: the soft evidence on soil has"),
        ({"data": {"heat": "<15", "watering": "done", "mould": {"yes": 1, "no": 2}, "soil": "dry"}}, "impossible: heat=<15, watering=done, soil=dry cannot"),
        ({"value": "[1]"}, "are for programs"),
    ],
)  # fmt: skip
def test_bad_evidence(options, message):
    with pytest.raises(ppc.Error, match=message):
        ppc.compile(GREENHOUSE, **options).run()


def test_the_named_conflict_is_impossible_and_has_nothing_to_spare():
    rng, found = np.random.default_rng(0), 0
    while found < 15:
        net = network(rng, "bnlearn", 6, zeros=0.5)
        evidence = {name: str(rng.choice(states)) for name, states in list(zip(net.names, net.states, strict=True))[1:]}
        if net.given(evidence).any():
            continue
        with pytest.raises(ppc.Error) as caught:
            ppc.compile(net.text, observe=evidence).run()
        named, found = re.findall(r"(\S+)=([^\s,]+)", caught.value.message), found + 1
        assert not net.given(dict(named)).any()
        assert all(net.given(dict(fewer)).any() for fewer in combinations(named, len(named) - 1))


def test_values_spell_states():
    text = PAIR.replace("h, t", "TRUE, FALSE").replace("u, v", "1, 0") + "probability (b) { table 0.2 0.8; }"
    assert ppc.compile(text, data={"a": True, "b": 0}).run().log_evidence == pytest.approx(math.log(0.4))


def tables_of(text, dialect):
    structure = (read_uai if dialect in ("bayes", "markov") else read_bif)(Source("fitted", text))
    return [(table.scope, table.values) for table in structure.tables]


def log_likelihood(net, cases, tables):
    counts = Counter(tuple(case.items()) for case in cases)
    joint = net.joint(tables)
    whole = [(range(joint.ndim), joint / joint.sum())]
    return sum(count * math.log(net.given(dict(case), whole).sum()) for case, count in counts.items())


@pytest.mark.parametrize("dialect", DIALECTS[:-1])
def test_complete_cases_give_the_ratios_of_counts(dialect):
    rng = np.random.default_rng(DIALECTS.index(dialect))
    net = network(rng, dialect)
    cases = [
        {name: str(rng.choice(states)) for name, states in zip(net.names, net.states, strict=True)} for _ in range(12)
    ]
    fitted = ppc.compile(net.text).fit(cases * 2)
    for (scope, before), (_, after) in zip(net.tables, tables_of(fitted.source, dialect), strict=True):
        counts = np.zeros(before.shape)
        for case in cases:
            counts[tuple(net.states[at].index(case[net.names[at]]) for at in scope)] += 1
        totals = counts.sum(-1, keepdims=True)
        assert after == pytest.approx(np.where(totals, counts / np.maximum(totals, 1), before), abs=1e-12)
    blank = lambda text: re.sub(r"\d+\.\d+(e-\d+)?", "#", text)
    assert blank(fitted.source) == blank(net.text)


@pytest.mark.parametrize("dialect", ["bnlearn", "javabayes", "bayes", "markov"])
def test_a_fit_with_missing_cells_is_a_maximum(dialect):
    rng = np.random.default_rng([DIALECTS.index(dialect), 2])
    net = network(rng, dialect, 4, zeros=0)
    cases = [{name: state for name, state in case.items() if name != net.names[1]} for case in net.cases(rng, 200, 0.3)]
    fitted = ppc.compile(net.text).fit(cases)
    tables = tables_of(fitted.source, dialect)
    best = log_likelihood(net, cases, tables)
    assert fitted.log_evidence == pytest.approx(best) and best > log_likelihood(net, cases, net.tables)
    for _ in range(5):
        near = [(scope, values * rng.lognormal(0, 0.01, values.shape)) for scope, values in tables]
        near = (
            near if dialect == "markov" else [(scope, values / values.sum(-1, keepdims=True)) for scope, values in near]
        )
        assert log_likelihood(net, cases, near) < best + 1e-5


@pytest.mark.parametrize("dialect", ["bayes", "markov"])
def test_gradients_match_finite_differences(dialect):
    rng = np.random.default_rng(5)
    structure = read_uai(Source("net", network(rng, dialect, zeros=0).text))
    codes = rng.integers(-1, structure.sizes, (30, 5))
    likelihood = learning.Likelihood(structure, {}, codes, rng.integers(1, 4, 30).astype(float))
    numbers = likelihood.start
    slopes = [
        (likelihood(numbers * np.exp(step))[0] - likelihood(numbers * np.exp(-step))[0]) / 2e-6
        for step in 1e-6 * np.eye(len(numbers))
    ]
    assert likelihood(numbers)[1] == pytest.approx(slopes, abs=1e-5)


def test_a_hidden_variable_is_learned_from_uniform_tables():
    children = "".join(
        f"variable {name} {{ type discrete [2] {{ u, v }}; }} probability ({name} | a) {{ (h) 0.5 0.5; (t) 0.5 0.5; }}"
        for name in "bcd"
    )
    fitted = ppc.compile(COIN + children).fit([dict.fromkeys("bcd", "u")] * 30 + [dict.fromkeys("bcd", "v")] * 10)
    assert sorted(fitted.values["a"]) == pytest.approx([0.25, 0.75])


def test_rows_that_share_a_default_stay_alike_and_rounded_rows_read_back():
    model = ppc.compile(PAIR.replace("[2] { u, v }", "[3] { u, v, w }") + "probability (b | a) { default 1 0 0; }")
    fitted = model.fit([{"a": "h", "b": "u"}, {"a": "t", "b": "v"}, {"a": "t", "b": "w"}], digits=1)
    assert "table 0.3, 0.7;" in fitted.source and "default 0.33 0.33 0.33;" in fitted.source


def test_a_table_that_no_case_informs_keeps_its_text():
    fitted = ppc.compile(GREENHOUSE).fit([{"heat": ">25"}, {"heat": "<15", "wilting": None}])
    assert fitted.source == GREENHOUSE.replace("0.2, 0.5, 0.3", "0.5, 0.0, 0.5")


def test_a_fit_that_runs_out_of_steps_is_unreliable(monkeypatch):
    monkeypatch.setattr(learning, "_ROUNDS", 1)
    monkeypatch.setattr(learning, "_STEPS", 1)
    with pytest.raises(ppc.Unreliable, match="did not converge") as caught:
        ppc.compile(GREENHOUSE).fit([{"wilting": "yes", "heat": "<15"}] * 90 + [{"wilting": "no", "mould": "yes"}] * 50)
    assert "probability ( soil" in caught.value.result.source


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (None, "--rows"),
        ([{"soil": "dry"}, {"soil": "wet"}], "row 2: soil has no state wet"),
        ([{"soil": None}], "nothing to fit"),
    ],
)
def test_bad_cases(rows, message):
    with pytest.raises(ppc.Error, match=message):
        ppc.compile(GREENHOUSE).fit(rows)
