"""The quick reader of everyday syntax against the grammar."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from ppc.grammar import parsing
from ppc.grammar.errors import Error, Source
from ppc.grammar.parsing import parse
from ppc.grammar.reader import LARGE_FILE, _built, _read_common, read, read_data
from ppc.grammar.skimming import Unread, complete, skim
from ppc.grammar.text import pr_str

ROOT = Path(__file__).parents[2]
PIECES = [
    *"(((())))[[]]{}'`~@ ,\n",
    "#(",
    "#{",
    "~@",
    "a",
    "a#'",
    "%",
    "-1.5",
    ":k",
    '"s\\"("',
    ";c)\n",
    "##Inf",
    "#_",
    "^",
    "^{:a 1}",
]


def outline(reader, text):
    try:
        forms = reader(Source("text", text), 0, len(text))
    except Error:
        return "fault"
    return forms and [
        (each.kind, each.span[1:], repr(each.value), each.depth, each.meta and each.meta.span[1:])
        for top in forms
        for each in top.walk()
    ]


def test_the_quick_reader_agrees_with_the_grammar():
    generator, readable = random.Random(0), 0
    texts = ["".join(generator.choices(PIECES, k=generator.randint(0, 7))) for _ in range(4000)]
    for text in [*texts, *(file.read_text() for file in sorted(ROOT.glob("programs/*.clj"))[:10])]:
        if (quick := outline(_read_common, text)) is not None:
            assert quick == outline(lambda *args: parse(*args, _built), text), text
            readable += quick != "fault"
    assert readable > 500


UNUSUAL = [
    *"#^\\\"", "#'", "#?(", "#?@(", "#:n{", "#=", "#t", "#!", '#"("', "##", "##No", "1.2.3", "09", "1/0", "1/2", "1e", "1e3", "+", "-²",
    "2r2", "a:", ":", "::k", "x", "%21", "%2", "é", '"\\q"', '"\\u00e9"', "\\a", "\\(", "\\ab", "\\space", "{a 1}", "(f)", "[]",
]  # fmt: skip


def test_a_large_file_has_the_forms_and_the_errors_of_a_small_one():
    def outcome(forms_of, source):
        try:
            forms = forms_of(source)
        except Error as error:
            return str(error)
        return [(each.kind, each.span[1:], repr(each.value)) for top in forms for each in complete(top).walk()]

    generator, padding = random.Random(0), "\n;" + "-" * LARGE_FILE
    texts = ["(f " + "'" * 600 + "a)", "(f " + "[" * 600 + "]" * 600 + ")", "((fn [] 1)) {:a}", "#! (a) (b)"]
    for _ in range(3000):
        pieces = generator.choices(PIECES + UNUSUAL, k=generator.randint(1, 4))
        around = generator.choice(["(def a {})", "(f [{}] 1)", "(f {{{}}})", "(f #({}))", "(f) {} (g)"])
        texts.append(around.format(generator.choice(["", " "]).join(pieces)))
    skimmed = 0
    for text in texts:
        source = Source("text", text + padding)
        expected = outcome(lambda each: parse(each, 0, len(each.text), _built), source)
        assert outcome(skim, source) == expected, text
        skimmed += not isinstance(expected, str) and isinstance(next(iter(skim(source)), None), Unread)
    assert 300 < skimmed < 2000


@pytest.fixture
def parsed_by_lark(monkeypatch):
    sources = []

    def noting(source, *rest):
        sources.append(source)
        return parse(source, *rest)

    monkeypatch.setattr(parsing, "parse", noting)
    return sources


@pytest.mark.parametrize("reader", [read, skim])
@pytest.mark.parametrize(("size", "needs_lark"), [(LARGE_FILE - 1, True), (LARGE_FILE, False)])
def test_lark_parses_every_program_that_is_not_very_large(parsed_by_lark, reader, size, needs_lark):
    text = "(defquery q [] (sample (normal 0 1)))"
    (form,) = map(complete, reader(Source("text", text.ljust(size))))
    assert bool(parsed_by_lark) == needs_lark
    assert pr_str(form.quoted()) == text


def test_data_and_the_prelude_do_not_need_lark(parsed_by_lark):
    assert read_data(Source("data", "{:xs [1 2.5]}"))
    assert read(Source("prelude", (ROOT / "runtime/library/prelude.clj").read_text(), is_library=True))
    assert not parsed_by_lark


def test_a_small_network_and_a_plain_program_load_only_what_they_need():
    code = """import sys, ppc
ppc.compile("network n {} variable a { type discrete [2] {y, n}; } probability (a) { table 0.5, 0.5; }").run()
assert not {"lark", "ppc.inference.planner"} & set(sys.modules)
ppc.compile("(defquery q (map inc [(sample (normal 0 1))]))").run()
assert "llvmlite" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
