"""The Markdown tables that the benchmarks print."""


def format_markdown(rows):
    """Return `rows` of strings as a table. The first is its header."""
    header, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([header, "|---" * (header.count("|") - 1) + "|\n", *body])
