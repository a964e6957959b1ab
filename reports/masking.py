"""Masks passwords and tokens in commands, requirements and messages, before they are shown or stored."""

import re
from collections.abc import Iterable, Iterator

MASK = "****"

_URL = re.compile(r"(?<![\w+.-])[a-z][\w+.-]{0,30}://[^\s\"<>]+", re.IGNORECASE)
_LOGIN = re.compile(r"://(?!git@)([^/]+)@")
_URL_PARAMETER = re.compile(r"[?&#;]([\w.-]+)=([^&#;'`),]+)")
_PUBLIC_URL_PARAMETERS = {
    "egg", "subdirectory", "sha256", "sha512", "md5",
    "version", "rev", "revision", "ref", "branch", "tag", "download", "raw", "format", "split",
}  # fmt: skip

_VALUE = r"""('[^']*'|"[^"]*"|[^\s'"]+)"""
_FLAG = re.compile(rf"(?<![\w-])(?=--?([A-Za-z][\w.-]{{0,80}}) +(?!--){_VALUE})")
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]{1,80})=")
_ASSIGNED_VALUE = re.compile(_VALUE)
_SECRET_NAME = re.compile(
    r"(^|_)(token|password|passwd|passphrase|pwd|secret|credentials?|authorization|apikey"
    r"|(api|access|secret|private|auth|license|wandb|comet|openai)_key(_id)?)$"
)
_VOCABULARY_TOKEN = re.compile(
    r"(^|_)(pad|eos|bos|eod|unk|sep|cls|class|mask|start|end|stop|special|image|placeholder|initializer"
    r"|per|max|min|num|first|last|next)_token$"
)
_ISSUED_TOKEN = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|sk-[\w-]{32,})"
)
_SHORTEST_ELSEWHERE = 6
"""A shorter secret is masked only where it stands as one: elsewhere it is likely an ordinary word."""


def mask(text: str, given: Iterable[str] = ()) -> str:
    """Returns `text` with `****` for each secret.

    A secret is the login of a URL, a value in its query or fragment, the value of a flag or variable with a
    name such as `--hub-token` or `API_KEY`, or a token in the form that a known service issues. The secrets
    in the commands or requirements `given` are masked wherever `text` repeats them.
    """
    for source in given:
        for start, end in _spans(source):
            if end - start >= _SHORTEST_ELSEWHERE:
                text = text.replace(source[start:end], MASK)
    pieces, position = [], 0
    for start, end in sorted(_spans(text)):
        if start >= position:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join(pieces) + text[position:]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each secret starts and ends. Spans may overlap."""
    for url in _URL.finditer(text):
        if login := _LOGIN.search(text, url.start(), url.end()):
            yield login.span(1)
            user, colon, _ = login[1].partition(":")
            if colon:
                yield login.start(1) + len(user) + 1, login.end(1)
        for parameter in _URL_PARAMETER.finditer(text, url.start(), url.end()):
            if parameter[1].lower() not in _PUBLIC_URL_PARAMETERS:
                yield parameter.span(2)
    for flag in _FLAG.finditer(text):
        if _is_secret(flag[1], flag[2]):
            yield _without_quotes(text, *flag.span(2))
    for assignment in _ASSIGNMENT.finditer(text):
        opening = text[assignment.start() - 1 : assignment.start()]
        if not _names_a_secret(assignment[1]) or opening in ("?", "&", "#"):  # those are a URL's, as above
            continue
        closing = text.find(opening, assignment.end()) if opening in ("'", '"') else -1
        if closing > assignment.end():  # the shell quotes `--password=a b` as a whole
            yield assignment.end(), closing
        elif (value := _ASSIGNED_VALUE.match(text, assignment.end())) and _is_secret(assignment[1], value[0]):
            yield _without_quotes(text, *value.span())
    for token in _ISSUED_TOKEN.finditer(text):
        yield token.span()


def _names_a_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).lower()
    return bool(_SECRET_NAME.search(words)) and not _VOCABULARY_TOKEN.search(words)


def _is_secret(name: str, value: str) -> bool:
    return _names_a_secret(name) and value.lower() not in ("true", "false", "none", "''", '""')


def _without_quotes(text: str, start: int, end: int) -> tuple[int, int]:
    return (start + 1, end - 1) if text[start] in "'\"" else (start, end)
