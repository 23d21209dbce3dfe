import html
import random

from markdown_it import MarkdownIt

from cfvision.utils.markdown import escape


def test_escaped_text_renders_as_itself():
    chance, render = random.Random(0), MarkdownIt().enable("strikethrough").render
    pieces = [*"\\`*_[]()<>|&~$#!:a ", "__", "[a]", "[a]: b", "<i>", "&amp;"]
    for _ in range(2000):
        text = " ".join("".join(chance.choices(pieces, k=6)).split())
        assert render(escape(text)) == f"<p>{html.escape(text)}</p>\n"


def test_names_and_intervals_stay_readable():
    assert escape("Blond_Hair [1.0, 2.0]") == "Blond_Hair [1.0, 2.0]"
