"""`python docs/quote_source.py` puts each algorithm's current `update` into its course page."""

import ast
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent


def get_update_source(name):
    text = (ROOT / "src" / "policygrad" / "algorithms" / f"{name}.py").read_text("utf-8")
    (update,) = (x for x in ast.walk(ast.parse(text)) if getattr(x, "name", "") == "update")
    return textwrap.dedent(ast.get_source_segment(text, update, padded=True))


def with_current_source(page):
    return re.sub(
        r"(<!-- update of (\w+) -->\n```py\n).*?```",
        lambda match: f"{match[1]}{get_update_source(match[2])}\n```",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for path in (ROOT / "docs" / "course").glob("*.md"):
        path.write_text(with_current_source(path.read_text("utf-8")), "utf-8")
