"""Write `api.md` from the public docstrings, so that the page is readable without a site build."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import policygrad
from policygrad.inference.jax_policy import JaxPolicy
from policygrad.study.compare.results import Study
from policygrad.study.gradients.lab import GradientReport
from policygrad.study.tuning.result import Tuning

PAGE = Path(__file__).with_name("api.md")
HEADER = """# API

Everything here is imported from `policygrad`, except `Study`, `Tuning`, `GradientReport` and
`JaxPolicy`, which functions return. The algorithms, their configs (such as `PPOConfig`) and the
[errors](trainer.md#errors-and-warnings) are imported from there too.
`python docs/generate_api.py` writes this page from the docstrings.
"""
ENTRIES = (
    policygrad.Trainer,
    policygrad.load_policy,
    policygrad.FrozenPolicy,
    JaxPolicy,
    policygrad.compare,
    Study,
    policygrad.tune,
    Tuning,
    policygrad.measure_gradients,
    GradientReport,
    policygrad.check_env,
    policygrad.tuned_presets,
    policygrad.join_processes,
    policygrad.Algorithm,
    policygrad.Agent,
    policygrad.Needs,
    policygrad.CompiledEnv,
    policygrad.as_gymnasium,
    policygrad.against_random,
    policygrad.Schedule,
)
# Methods that only the package calls.
INTERNAL_METHODS = ("from_actor", "needs_64_bits")
SECTION_PATTERN = re.compile(r"(?m)^(Args|Attributes|Returns|Yields|Raises):\n((?:    .*\n?)+)")


def format_signature(node: ast.FunctionDef, name: str) -> str:
    """Return the call of `node` under `name` as a code block, without annotations."""
    for parameter in ast.walk(node.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    parameters = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
    call = textwrap.fill(f"{name}({parameters})", 100, subsequent_indent="    ")
    return f"```text\n{call}\n```"


def format_section(match: re.Match[str]) -> str:
    """Return a Google-style section of a docstring as Markdown."""
    title, body = match.groups()
    if title in ("Returns", "Yields"):
        return f"**{title}:** {' '.join(body.split())}\n"
    items = [" ".join(item.split()) for item in re.split(r"\n    (?=\S)", body)]
    lines = [re.sub(r"^([^:]+):", r"- `\1`:", item) for item in items]
    return "\n".join([f"**{title.replace('Args', 'Parameters')}:**", "", *lines, ""])


def format_docstring(node: ast.FunctionDef | ast.ClassDef) -> str:
    """Return the docstring of `node` as Markdown."""
    return SECTION_PATTERN.sub(format_section, ast.get_docstring(node) or "").strip()


def format_members(node: ast.ClassDef) -> Iterator[str]:
    """Yield the blocks of the public methods of the class `node`, and a list of its properties."""
    properties = []
    for member in node.body:
        if not isinstance(member, ast.FunctionDef) or not ast.get_docstring(member):
            continue
        is_private = member.name.startswith("_") and member.name != "__call__"
        if is_private or member.name in INTERNAL_METHODS:
            continue
        if any("property" in ast.unparse(decorator) for decorator in member.decorator_list):
            properties.append(f"- `{member.name}`: {' '.join(format_docstring(member).split())}")
        else:
            yield f"### `{node.name}.{member.name}`"
            yield format_signature(member, member.name)
            yield format_docstring(member)
    if properties:
        yield f"### Properties of `{node.name}`"
        yield "\n".join(properties)


def format_entry(entry: object) -> Iterator[str]:
    """Yield the blocks of the function or class `entry`."""
    (node,) = ast.parse(inspect.getsource(entry)).body
    yield f"## `{node.name}`"
    if isinstance(node, ast.FunctionDef):
        yield format_signature(node, node.name)
        yield format_docstring(node)
        return
    for member in node.body:
        if entry is policygrad.Trainer and getattr(member, "name", None) == "__init__":
            yield format_signature(member, node.name)
    yield format_docstring(node)
    yield from format_members(node)


def format_page() -> str:
    """Return the text of `api.md`."""
    blocks = [block for entry in ENTRIES for block in format_entry(entry)]
    return HEADER + "\n" + "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(format_page(), "utf-8")
