"""Gives uv the package indexes that pip is set to use. uv reads none of pip's settings by itself."""

import configparser
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from optconform.errors import BadInput

_UV_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")


def for_uv(prefix: str, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Returns the arguments and the environment that make uv look where pip would, in the Python at `prefix`.

    Addresses go in the environment, because other users can read a process's arguments. What the user has
    set for uv itself wins.
    """
    pip = read(prefix, env)
    links = [os.path.expanduser(link) for link in pip.get("find-links", "").split()]
    settings = {
        # pip passes over a folder that is not there, and uv stops.
        "UV_FIND_LINKS": ",".join(link for link in links if "://" in link or os.path.exists(link)),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
        "SSL_CLIENT_CERT": pip.get("client-cert", ""),
        "HTTP_PROXY": pip.get("proxy", ""),
        "HTTPS_PROXY": pip.get("proxy", ""),
    }
    arguments = []
    if not any(name in env for name in _UV_INDEXES):
        settings["UV_INDEX_URL"] = pip.get("index-url", "")
        settings["UV_EXTRA_INDEX_URL"] = " ".join(pip.get("extra-index-url", "").split())
        if settings["UV_EXTRA_INDEX_URL"]:
            settings["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # as pip does: the best release of any index
        if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
            arguments.append("--no-index")
    return arguments, {**{name: value for name, value in settings.items() if value}, **env}


def read(prefix: str, env: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings of `pip install`, by the names of its options."""
    parser = configparser.RawConfigParser(strict=False)
    parser.optionxform = lambda name: name.lower().replace("_", "-")  # type: ignore[assignment,method-assign]
    for file in _files(prefix, env):
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            raise BadInput(f"pip's settings in {file} cannot be read. Check that file.") from None
    settings: dict[str, str] = {}
    for section in ("global", "install"):
        if parser.has_section(section):
            settings.update(parser[section])
    for name, value in env.items():
        if name.startswith("PIP_") and value:
            settings[parser.optionxform(name.removeprefix("PIP_"))] = value
    return settings


def _files(prefix: str, env: Mapping[str, str]) -> list[Path]:
    """pip's configuration files, the weakest first: the machine's, the user's and the environment's."""
    import platformdirs

    chosen = env.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    machine = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    user = platformdirs.user_config_path("pip", appauthor=False, roaming=True)
    if sys.platform == "win32":
        name, users = "pip.ini", [Path.home() / "pip", user]
    else:
        name, users = "pip.conf", [Path.home() / ".pip", Path.home() / ".config" / "pip", user]
        machine.append("/etc")
    if chosen and os.path.exists(chosen):
        users = []
    folders = [*map(Path, machine), *users, Path(prefix)]
    files = [folder / name for folder in folders]
    return [*files, Path(chosen)] if chosen else files
