"""A script as its user names it: `[NAME=value …] python [flags] FILE|-m MODULE [arguments]`."""

import os
import re
import shlex
from dataclasses import dataclass

from optconform.errors import BadInput
from optconform.reports.masking import MASK, mask

_START = re.compile(
    r"""\s*(\w+=("[^"]*"|'[^']*'|\S*)\s+)*["']?([^\s"']*[/\\])?python[\d.]*(\.exe)?["']?(\s|$)"""
    r"""|\s*(["'])[^"']*[/\\]python[\d.]*(\.exe)?\6\s"""
)
_LAUNCHER = re.compile(r"\s*(torchrun|accelerate|deepspeed|mpirun|srun|horovodrun|bash|sh|uv|poetry|make)\s")
_SETTING = re.compile(r"(\w+)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$([A-Z_][A-Z\d_]*)\b|\$\{([A-Z_][A-Z\d_]*)\}")
_SHELL_WORD = re.compile(r"\|\|?|&&?|;|<|\d?>>?.*|&>.*")


def is_script(target: str) -> bool:
    return bool(_START.match(target))


def refuse_other_commands(target: str) -> None:
    """Explains what to type in place of a launcher, or of a script without its `python`."""
    words = target.split()
    files = [word for word in words if word.endswith(".py") and ":" not in word]
    if _LAUNCHER.match(target) or (len(words) > 1 and files and not os.path.exists(target)):
        file = files[0] if files else "train.py"
        raise BadInput(f'{mask(target)}: a script is watched in one process. Start it as "python {file} …".')


def name_of(target: str) -> str:
    """The command as it is shown and stored: spelled in one way, and with its secrets masked."""
    words = (re.sub(r"^\./(?=.*\.py$)", "", word) for word in _split(target))
    return mask(" ".join(map(_quoted, words)))


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w@%+=:,./${}*~-]+", word):
        return word
    setting = _SETTING.fullmatch(word)
    return f"{setting[1]}={shlex.quote(setting[2])}" if setting else shlex.quote(word)


def _split(target: str) -> list[str]:
    text = re.sub(r"\\\r?\n", " ", target)
    try:
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise BadInput(f"{mask(target)}: {str(error).lower()}.") from None


@dataclass(frozen=True)
class Command:
    """A command that is ready to run."""

    name: str
    env: dict[str, str]
    program: str
    flags: list[str]
    """The interpreter's own, such as `-u`."""
    words: list[str]
    """The file, or `-m` and the module, and then its arguments."""

    @property
    def text(self) -> str:
        """The whole of it, secrets included."""
        return shlex.join([*(f"{k}={v}" for k, v in self.env.items()), self.program, *self.words])


def parse(target: str) -> Command:
    """Returns the command with its variables filled in, or raises `BadInput`."""
    name, words = name_of(target), _split(target)
    if found := next(filter(_SHELL_WORD.fullmatch, words), None):
        raise BadInput(f"{name}: there is no shell to understand `{found}`. Give the python command alone.")
    env = {}
    while setting := _SETTING.fullmatch(words[0]):
        variable, value = setting.groups()
        env[variable] = os.environ.get(variable, MASK) if value == MASK else _expanded(value, name)
        del words[0]
    program, *rest = (_expanded(word, name) for word in words)
    if any(MASK in word for word in (*env.values(), *rest)):
        raise BadInput(
            f"{name}: a secret was masked in this command, so it cannot run as stored. Give the whole "
            'command, as in optconform check "python …". Or store it with a variable in the secret\'s place, '
            "in single quotes: optconform check 'python train.py --token $TOKEN' --update"
        )
    flags, rest = _split_flags(rest)
    if not rest or rest == ["-m"] or rest[0].startswith("-c") or rest[0] == "-":
        raise BadInput(f'{name}: name a file or a module, all in quotes, as in "python train.py --lr 0.1".')
    return Command(name, env, program, [flag for flag in flags if flag != "-i"], rest)


def _split_flags(words: list[str]) -> tuple[list[str], list[str]]:
    """Returns the interpreter's own flags, and the words after them. `-mpkg` becomes `-m pkg`."""
    flags: list[str] = []
    while words and words[0].startswith("-") and not words[0].startswith(("-m", "-c")) and words[0] != "-":
        count = 2 if words[0] in ("-X", "-W") else 1
        flags, words = [*flags, *words[:count]], words[count:]
    if words and words[0].startswith("-m") and words[0] != "-m":
        words = ["-m", words[0][2:], *words[1:]]
    return flags, words


def _expanded(word: str, name: str) -> str:
    """`word` with `$NAME` and a leading `~` filled in, as a shell would."""

    def value(match: re.Match[str]) -> str:
        variable = match[1] or match[2]
        if variable not in os.environ:
            raise BadInput(f"{name}: the environment has no variable {variable}.")
        return os.environ[variable]

    return _VARIABLE.sub(value, os.path.expanduser(word))
