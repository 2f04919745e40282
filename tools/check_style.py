"""Check the style rules that ruff has no rule for: `python tools/check_style.py [PATH ...]`.

Everywhere, an assignment sets one value or unpacks one. In `src`, every module, class, function
and method has a docstring, and that of a public function names its parameters, result and errors.
Nested functions, dunder methods, setters and methods marked `@override` are exempt.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

DEFAULT_PATHS = ("src", "tests", "benchmarks", "examples", "tools")
RESULT_PATTERN = re.compile(r"\b([Rr]eturns?|[Yy]ields?)\b")

type Violation = tuple[int, str]


def find_parallel_assignments(tree: ast.Module) -> Iterator[Violation]:
    """Yield each statement of the form `a, b = x, y` in `tree`."""
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Tuple(), *_], value=ast.Tuple()):
                yield node.lineno, "parallel assignment; write one statement a line"


def check_function(node: ast.FunctionDef, is_public: bool) -> Iterator[Violation]:
    """Yield what the docstring of `node` lacks. Unless `is_public`, any docstring passes."""
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    is_dunder = node.name.startswith("__") and node.name.endswith("__")
    if is_dunder or re.search("override|overload|setter", decorators):
        return
    docstring = ast.get_docstring(node)
    if docstring is None:
        yield node.lineno, f"{node.name} has no docstring"
        return
    if not is_public or "property" in decorators:
        return
    parameters = [child.arg for child in ast.walk(node.args) if isinstance(child, ast.arg)]
    for name in parameters:
        if name not in ("self", "cls") and not re.search(rf"`{name}\b|\b{name}:", docstring):
            yield node.lineno, f"{node.name} does not document `{name}`"
    has_result = node.returns and ast.unparse(node.returns) not in ("None", "NoReturn")
    if has_result and "contextmanager" not in decorators and not RESULT_PATTERN.search(docstring):
        yield node.lineno, f"{node.name} does not document its result"
    raised = [x.exc for x in ast.walk(node) if isinstance(x, ast.Raise) and x.exc]
    has_errors = any("NotImplementedError" not in ast.unparse(error) for error in raised)
    if has_errors and not re.search(r"\b[Rr]aises?\b", docstring):
        yield node.lineno, f"{node.name} does not document its errors"


def check_definitions(parent: ast.Module | ast.ClassDef, is_public: bool) -> Iterator[Violation]:
    """Yield the docstring violations under `parent`, which is private unless `is_public`."""
    if ast.get_docstring(parent) is None:
        yield getattr(parent, "lineno", 1), "missing docstring"
    for node in parent.body:
        if isinstance(node, ast.FunctionDef):
            yield from check_function(node, is_public and not node.name.startswith("_"))
        elif isinstance(node, ast.ClassDef):
            yield from check_definitions(node, is_public and not node.name.startswith("_"))


def main() -> None:
    violation_count = 0
    for root in map(Path, sys.argv[1:] or DEFAULT_PATHS):
        for path in [root] if root.is_file() else sorted(root.rglob("*.py")):
            tree = ast.parse(path.read_text("utf-8"))
            violations = list(find_parallel_assignments(tree))
            if "src" in path.parts:
                violations += check_definitions(tree, is_public=True)
            for line_number, message in sorted(violations):
                print(f"{path}:{line_number}: {message}")
            violation_count += len(violations)
    sys.exit(f"{violation_count} style violations" if violation_count else 0)


if __name__ == "__main__":
    main()
