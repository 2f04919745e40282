"""What the site adds to the Markdown: the README as its first page, and rendered maths."""

import html
import re
from pathlib import Path

from latex2mathml.converter import convert


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "index.md":
        return markdown
    return (Path(__file__).parent.parent / "README.md").read_text("utf-8").replace("](docs/", "](")


def on_page_content(content, **_):
    """MathML, which browsers draw by themselves, so the site needs nothing from elsewhere."""

    def render_match(match):
        return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")

    return re.sub(
        r'<(div|span) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>',
        render_match,
        content,
        flags=re.S,
    )
