"""Users' text on its way to a terminal, which would obey the control characters in it."""

import re

# C0 and C1, the marks that break lines or reorder them, and what is no character at all.
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escaped(text: str, keep: str = "") -> str:
    """With each control character, but those in `keep`, spelt as it is in a Lisp string."""
    if text.isprintable():  # which is far quicker to ask
        return text
    return CONTROL.sub(lambda found: found[0] if found[0] in keep else f"\\u{ord(found[0]):04x}", text)


def escaped_lines(text: str) -> str:
    """The same, for text that is laid out in lines."""
    return "\r\n".join(escaped(part, keep="\n\t") for part in text.split("\r\n"))
