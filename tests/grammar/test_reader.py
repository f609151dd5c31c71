"""The quick reader of everyday syntax against the grammar."""

import random
import subprocess
import sys
from pathlib import Path

from ppc.grammar.errors import Error, Source
from ppc.grammar.parsing import parse
from ppc.grammar.reader import _built, _read_common, read
from ppc.grammar.skimming import Unread, complete, skim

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

    generator, padding = random.Random(0), "\n;" + "-" * 10_000
    texts = ["(f " + "'" * 600 + "a)", "(f " + "[" * 600 + "]" * 600 + ")", "((fn [] 1)) {:a}", "#! (a) (b)"]
    for _ in range(3000):
        pieces = generator.choices(PIECES + UNUSUAL, k=generator.randint(1, 4))
        around = generator.choice(["(def a {})", "(f [{}] 1)", "(f {{{}}})", "(f #({}))", "(f) {} (g)"])
        texts.append(around.format(generator.choice(["", " "]).join(pieces)))
    skimmed = 0
    for text in texts:
        source = Source("text", text + padding)
        expected = outcome(read, source)
        assert outcome(skim, source) == expected, text
        skimmed += not isinstance(expected, str) and isinstance(next(iter(skim(source)), None), Unread)
    assert 300 < skimmed < 2000


def test_a_small_network_and_a_plain_program_load_no_slow_library():
    code = """import sys, ppc
ppc.compile("network n {} variable a { type discrete [2] {y, n}; } probability (a) { table 0.5, 0.5; }").run()
assert "ppc.inference.planner" not in sys.modules
ppc.compile("(defquery q (map inc [(sample (normal 0 1))]))").run()
assert not {"lark", "llvmlite"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
