"""Takes the user's name out of paths."""

import os
import re

# Paths come from other machines too, so any user's folder counts. JSON and `repr` double a backslash.
_START = r"(?:(?<![\w.~/\\-])|(?<=\\[nt])|(?<=\s-[IL])|(?<=file://))"
_HOMES = (
    r"(?:/(?:home|Users|usr/home|data/users|mnt/[a-z]/Users)/[\w.@$-]+|/root(?![\w.-]))"
    r"|[A-Za-z]:(?:\\+|/)Users(?:\\+|/)(?:[\w.@$ -]{1,64}(?=\\|/)|[\w.@$-]+)"
)
_CACHE_FOLDER = re.compile(r"(?<=[/\\]torchinductor_)[\w.@-]+")


def without_home(text: str) -> str:
    """With `~` for each home folder, and without the user's name in that of Inductor's cache."""
    own = os.path.expanduser("~").rstrip("/\\")
    # A home of `/` or `/tmp`, as containers have, names nobody.
    mine = re.escape(own).replace(r"\\", r"\\+") + r"(?![\w.-])|" if len(re.findall(r"[/\\]", own)) > 1 else ""
    return _CACHE_FOLDER.sub("user", re.sub(rf"(?=/|[A-Za-z]:){_START}(?:{mine}{_HOMES})", "~", text))
