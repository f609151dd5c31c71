"""The quick reader of everyday syntax against the grammar."""

import random
import subprocess
import sys
from pathlib import Path

from ppc.grammar.errors import Error, Source
from ppc.grammar.parsing import parse
from ppc.grammar.reader import _built, _read_common

ROOT = Path(__file__).parent.parent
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
]


def outline(read, text):
    try:
        forms = read(Source("text", text), 0, len(text))
    except Error:
        return "fault"
    return forms and [(each.kind, each.span[1:], repr(each.value), each.depth) for top in forms for each in top.walk()]


def test_the_quick_reader_agrees_with_the_grammar():
    generator, read = random.Random(0), 0
    texts = ["".join(generator.choices(PIECES, k=generator.randint(0, 7))) for _ in range(4000)]
    for text in [*texts, *(file.read_text() for file in sorted(ROOT.glob("programs/*.clj"))[:10])]:
        if (quick := outline(_read_common, text)) is not None:
            assert quick == outline(lambda *args: parse(*args, _built), text), text
            read += quick != "fault"
    assert read > 500


def test_a_small_network_and_a_plain_program_load_no_slow_library():
    code = """import sys, ppc
ppc.compile("network n {} variable a { type discrete [2] {y, n}; } probability (a) { table 0.5, 0.5; }").run()
assert "ppc.compiler.planner" not in sys.modules
ppc.compile("(defquery q (map inc [(sample (normal 0 1))]))").run()
assert not {"lark", "llvmlite"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
