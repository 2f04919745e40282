"""Detection of credentials among an env's arguments, so that they are never written to a file."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

REDACTED = "<credential>"
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
# These are matched against a name in snake case. A PIN or a password may be a number.
_SECRET_NAME = re.compile(r"(^|_)(pass(word|wd|phrase|code)|pwd|pin_code)$")
_SECRET_TEXT_NAME = re.compile(
    r"password|secret|credential|authorization|cookie|bearer|(^|_)(auth|creds|pass|pw|jwt)($|_)"
    r"|(api|access|account|app|client|licen[cs]e|private|session|signing|subscription)_?keys?($|_)"
    r"|^(?!(bos|cls|end|eos|mask|pad|sep|start|stop|unk)_).*tokens?$"
)
# A name that ends in "key" is more often a dict key, unless its value looks random.
_RANDOM_TEXT = re.compile(r"(?=.*\d.*\d)(?=.*[A-Za-z])[\w+/=.-]{16,}")
_SECRET_TEXT = re.compile(
    r"://[^/\s]*:[^/\s]+@"
    r"|(^|[?&;\s])[\w-]*(api_?key|token|secret|password|pwd|signature)=[^&;\s]"
    r"|[?&](key|sig)=[^&]"
    r"|^(Bearer|Basic) \S{8,}$|PRIVATE KEY-----"
    r"|^(sk-|ghp_|github_pat_|hf_|xox[abp]-|AKIA)[\w-]{12,}$",
    re.IGNORECASE,
)


def find_credentials(name: Any, value: Any) -> Iterator[Any]:
    """Yield each credential in the argument `name`, at any depth of the containers in `value`."""
    snake_name = "_".join(_WORD_BOUNDARY.split(str(name))).lower()
    if isinstance(value, Mapping):
        for key, part in value.items():
            is_secret_container = _SECRET_TEXT_NAME.search(snake_name)
            yield from find_credentials(name if is_secret_container else key, part)
    elif isinstance(value, list | tuple):
        is_header = len(value) == 2 and isinstance(value[0], str)
        for part in value:
            yield from find_credentials(name, part)
        if is_header:
            yield from find_credentials(*value)
    elif isinstance(value, str | bytes) and value:
        text = value if isinstance(value, str) else value.decode("latin-1")
        is_random_key = snake_name.endswith("key") and _RANDOM_TEXT.fullmatch(text)
        has_secret_name = _SECRET_NAME.search(snake_name) or _SECRET_TEXT_NAME.search(snake_name)
        if has_secret_name or is_random_key or _SECRET_TEXT.search(text):
            yield value
    elif type(value) is int and _SECRET_NAME.search(snake_name):
        yield value


def has_credentials(name: Any, value: Any) -> bool:
    """Return whether the argument `name`, whose value is `value`, contains a credential."""
    return next(find_credentials(name, value), None) is not None


def redact_arguments(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return `kwargs` with `REDACTED` for each argument that holds a credential."""
    return {
        name: REDACTED if has_credentials(name, value) else value for name, value in kwargs.items()
    }


def redact_text(text: str, kwargs: Mapping[str, Any]) -> str:
    """Return `text`, such as an error message, without the credentials of `kwargs`."""
    credentials: list[str] = []
    for name, value in kwargs.items():
        credentials.extend(map(str, find_credentials(name, value)))
    # Longest first, since one credential may contain another.
    for credential in sorted(credentials, key=len, reverse=True):
        text = text.replace(credential, REDACTED)
    return text
