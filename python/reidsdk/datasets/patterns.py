"""A folder's stated layout, such as `{camera}/{person}/`, as a regular expression."""

import re

from reidsdk.errors import DatasetError

_TOKEN = re.compile(r"\{(person|camera|split)(?::([1-9]\d?))?\}|(\*+)|([^{}])")
_MAX_LENGTH = 200


def compile_layout(layout: str) -> re.Pattern[str]:
    """Matches the start of a picture's path, with a group for each field of `layout`."""
    text = str(layout).replace("\\", "/").removeprefix("./")
    text = re.sub(r"(^|/)\{\w+\}$", r"\g<0>/", text)  # A field alone at the end is a folder.
    tokens = list(_TOKEN.finditer(text))
    fields = [token[1] for token in tokens if token[1]]
    if (
        "".join(token[0] for token in tokens) != text
        or "person" not in fields
        or len(set(fields)) < len(fields)
        or len(text) > _MAX_LENGTH
    ):
        raise DatasetError(
            f"the layout is {layout!r}; for a folder, give the start of a picture's path with "
            "{person} in it, and {camera} and {split} if it has them, as in '{camera}/{person}/'"
        )
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token[1] and not token[2] and not (following and following[4]):
            raise DatasetError(
                f"the layout {layout!r} does not say where {token[0]} ends; add the character "
                f"that follows it, as in {token[0]}_, or its length, as in {{{token[1]}:4}}"
            )
    return re.compile("".join(map(_expression, tokens)))


def _expression(token: re.Match[str]) -> str:
    field, length, anything, letter = token.groups()
    if field:
        return f"(?P<{field}>[^/]{f'{{{length}}}' if length else '+?'})"
    return "[^/]*?" if anything else re.escape(letter)
