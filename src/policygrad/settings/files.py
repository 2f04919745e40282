"""Reading and writing settings files, in TOML and YAML."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, override

import yaml

from policygrad.errors import InputError

MAX_BYTES = 2**17
# The key, in a run's settings file, that lists the arguments that could not be serialized.
UNSERIALIZED_ARGUMENTS_KEY = "also_needs"
BACKSLASH_HINT = " Put text with backslashes, such as a Windows path, in single quotes."


def read_settings(location: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the top-level mapping of the TOML or YAML file at `location`.

    Raises:
        InputError: If the file is unreadable, too large or malformed.
    """
    path = Path(location).expanduser()
    parsers: dict[str, Callable[[str], Any]] = {
        ".toml": tomllib.loads,
        ".yaml": parse_yaml,
        ".yml": parse_yaml,
    }
    parse = parsers.get(path.suffix.lower())
    if parse is None:
        raise InputError(f"{path} should be named .toml, .yaml or .yml, to indicate its format.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 1024} KiB, the limit for settings.")
        if "\xa0" in text:
            line = text.count("\n", 0, text.index("\xa0")) + 1
            raise InputError(f"{path}, line {line}: replace the non-breaking space by a plain one.")
        settings = parse(text + "\n")
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again with UTF-8 encoding.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = BACKSLASH_HINT if "escape" in str(error.problem) else ""
        raise InputError(f"{path}, line {line}: {error.problem}.{hint}") from None
    except tomllib.TOMLDecodeError as error:
        hint = BACKSLASH_HINT if re.search("Unescaped|hex value", str(error)) else ""
        problem = str(error).replace("Cannot overwrite a value", "A key is given twice")
        raise InputError(f"{path} is not valid TOML: {problem}.{hint}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} cannot be read: {error!s:.200}.") from None
    if not isinstance(settings, dict | None):
        raise InputError(
            f"{path} should hold one `key: value` on each line, with a space after the colon."
        )
    return {str(key): value for key, value in (settings or {}).items()}


def parse_yaml(text: str) -> Any:
    """Return the value of the YAML document `text`, with scalars typed by `SCALAR_PATTERNS`."""
    return yaml.load(text, _Loader)


def parse_value(text: str) -> Any:
    """Return the value of the command-line argument `text`.

    Lists, mappings, quoted strings, numbers, booleans and null are parsed as YAML. "None" gives
    None, and anything else stays a string.
    """
    patterns = [SCALAR_PATTERNS[tag] for tag in ("null", "bool", "int", "float")]
    is_scalar = any(re.fullmatch(pattern, text.strip()) for pattern in patterns)
    if is_scalar or text.lstrip().startswith(("[", "{", "'", '"')):
        return parse_yaml(text)
    return None if text == "None" else text


def encode_yaml(settings: Mapping[str, Any]) -> bytes:
    """Return `settings` as a UTF-8 YAML document, with the keys in their given order."""
    return yaml.dump(dict(settings), Dumper=_Dumper, sort_keys=False, encoding="utf-8")


class _Loader(yaml.SafeLoader):
    """A safe YAML loader that rejects duplicate keys and aliases of collections."""

    @override
    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        # Nested aliases can expand a few lines to billions of values.
        if is_alias and not isinstance(node, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(
                problem="an alias may stand for one value only", problem_mark=mark
            )
        return node

    @override
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen_keys = set()
        for key, _ in node.value:
            if key.value in seen_keys:
                problem = f"the key {key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen_keys.add(key.value)
        return mapping


class _Dumper(yaml.SafeDumper):
    """A safe YAML dumper that writes no aliases, since `_Loader` rejects those of collections."""

    @override
    def ignore_aliases(self, data: Any) -> bool:
        return True


# These replace the rules of YAML 1.1, which reads 3e-4 and -.5 as strings, and NO, 12:30, 0050 and
# 2024-01-31 as a boolean, integers and a date.
_DIGITS = r"(0|[1-9][\d_]*)"
SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": rf"[-+]?({_DIGITS}|0x[\da-fA-F]+)",
    "float": rf"[-+]?(({_DIGITS}(\.[\d_]*)?|\.\d[\d_]*)([eE][-+]?\d+)?|\.inf)|\.nan",
    "merge": "<<",
}
_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in SCALAR_PATTERNS.items():
    # The dumper keeps both sets of rules, so it quotes any string that either would convert.
    for _yaml_class in _Loader, _Dumper:
        _yaml_class.add_implicit_resolver(
            f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None
        )
