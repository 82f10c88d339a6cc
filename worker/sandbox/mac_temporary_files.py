"""Leading the programs of macOS to a run's own temporary folder.

Seatbelt cannot give a run a `/tmp` of its own, and the shared temporary folders are closed to it, because they hold
other programs' files. Setting TMPDIR is not enough there, since several standard programs ignore it.
"""

import os
import shutil
from pathlib import Path

from worker.base.scratch import Scratch

_SYSTEM_MKTEMP = "/usr/bin/mktemp"
# Apple's mktemp uses /var/folders unless it is given a whole template. This gives it one in TMPDIR.
_MKTEMP = f"""\
#!/bin/sh
flags= prefix=
while getopts :dqut: option; do
    case $option in
    t) prefix=$OPTARG ;;
    [dqu]) flags="$flags -$option" ;;
    *) exec {_SYSTEM_MKTEMP} "$@" ;;
    esac
done
shift $((OPTIND - 1))
if [ -n "$prefix" ] || [ $# -eq 0 ]; then
    set -- "${{TMPDIR%/}}/${{prefix:-tmp}}.XXXXXXXXXX" "$@"
fi
exec {_SYSTEM_MKTEMP} $flags "$@"
"""


def prepare(scratch: Scratch, search_path: str) -> dict[str, str]:
    """Make the link and the wrapper that a run needs, and return the variables that lead to them."""
    # The folder's real path is too long for a Unix socket in it, and has the space of `Application Support`.
    link = scratch.tmp_link
    link.unlink(missing_ok=True)
    link.symlink_to(scratch.tmp)
    variables = {
        "TMPDIR": str(link),
        # Zsh keeps its here-documents under this prefix.
        "TMPPREFIX": f"{link}/zsh",
        # Apple's git, make, cc and python3 are all started through xcrun, which is slow without its cache.
        "xcrun_db": f"{link}/xcrun_db",
        "CLANG_MODULE_CACHE_PATH": f"{link}/clang-modules",
    }
    if shutil.which("mktemp", path=search_path) == _SYSTEM_MKTEMP:
        _write_program(scratch.wrappers / "mktemp", _MKTEMP)
        variables["PATH"] = f"{scratch.wrappers}{os.pathsep}{search_path}"
    return variables


def _write_program(path: Path, script: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(script)
    path.chmod(0o700)
