"""The sandbox on Linux: a new mount namespace that holds only what the `SandboxView` lists."""

import os
import re
import shutil
import stat
from functools import cache
from pathlib import Path

from shared.base import files, paths
from worker.base.failure import Failure
from worker.base.scratch import Scratch
from worker.sandbox.view import Mount, MountAccess, MountRules, SandboxView, links_along

# These are often links that lead out of /etc, into /run.
_SYSTEM_FILES = ("/etc/resolv.conf", "/etc/localtime")
_NOBODY = "65534"
_ISOLATION = ("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session")
# The kernel counts threads, of which an ordinary process has several.
_THREADS_PER_PROCESS = 8
# This script has the kernel kill the run before the worker when memory runs out. It also limits the run's processes
# to `$0`, unless that is empty. Dash calls that limit `-p`, and other shells call it `-u`.
_LIMITS_SCRIPT = """\
{ echo 1000 >/proc/self/oom_score_adj; [ -z "$0" ] || ulimit -u "$0" || ulimit -p "$0"; } 2>/dev/null
exec "$@"
"""


class Bubblewrap:
    nests = True
    remaps = True
    has_own_loopback = True
    # In a new network namespace, the table of sockets has only its heading.
    network_probe = "{ read -r _; read -r _ && echo network; } </proc/net/tcp"
    system: tuple[str, ...] = (
        "/usr",
        "/bin",
        "/sbin",
        "/lib",
        "/lib32",
        "/lib64",
        "/etc",
        "/nix/store",
        "/home/linuxbrew/.linuxbrew",
    )
    remedy = (
        "Install bubblewrap (apt install bubblewrap, or dnf install bubblewrap), and allow it user namespaces; "
        "on Ubuntu that takes an AppArmor profile for bwrap, which `solar doctor` prints."
    )

    def home(self, scratch: Scratch) -> str:
        """Return the user's own home path, which tools name in their scripts, unless a service has / or /tmp there."""
        return "/home/solar" if paths.user_home() in ("/", "/tmp") else paths.user_home()

    def prepare_variables(self, scratch: Scratch, search_path: str) -> dict[str, str]:
        # If the temporary folder held the home, Codex could not start its own sandbox.
        return {"TMPDIR": "/var/tmp" if paths.is_within(self.home(scratch), "/tmp") else "/tmp"}

    def wrap(self, view: SandboxView, argv: list[str]) -> list[str]:
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            raise FileNotFoundError("bwrap is not on the worker's PATH.")
        scratch = view.scratch
        system, system_links = _system_view(self.system)
        temporary = [Mount(path, MountAccess.WRITE, str(scratch.tmp)) for path in ("/tmp", "/var/tmp", "/dev/shm")]
        # The system's mounts are cached, and a file that was in /etc then may have been a temporary one.
        system = [mount for mount in system if os.path.lexists(mount.path)]
        home = Mount(self.home(scratch), MountAccess.WRITE, str(scratch.home))
        rules = MountRules([*system, *view.mounts, *temporary, home])

        options = [*_ISOLATION, "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]
        if view.network.is_open:
            options.append("--share-net")
        if view.network.start_pipes is not None:
            pipes = view.network.start_pipes
            options += ["--info-fd", str(pipes.info), "--block-fd", str(pipes.block)]
        if os.getuid() == 0 and not view.keeps_root:
            options += ["--uid", _NOBODY, "--gid", _NOBODY]
        for mount in rules.in_order():
            _make_mount_point(mount, rules)
            options += _options_for(mount, scratch)
        for link, target in (system_links | links_along(str(Path.home())) | view.links).items():
            options += _link(link, target, rules)
        # These file systems live in memory, which a run could fill if they were writable.
        hidden = [mount.path for mount in rules.in_order() if mount.access is MountAccess.HIDDEN]
        for path in (*filter(os.path.isdir, hidden), "/dev", "/"):
            options += ["--remount-ro", path]
        if view.most_processes is not None:
            threads = view.most_processes * _THREADS_PER_PROCESS if _counts_only_own_processes() else ""
            argv = ["/bin/sh", "-c", _LIMITS_SCRIPT, str(threads), *argv]
        return [bwrap, *options, "--chdir", view.folder, "--", *argv]


def _options_for(mount: Mount, scratch: Scratch) -> list[str]:
    source = mount.source or mount.path
    if mount.access is MountAccess.HIDDEN:
        return ["--tmpfs", mount.path] if Path(source).is_dir() else ["--ro-bind", str(scratch.empty_file), mount.path]
    if mount.layer is None:
        return ["--bind" if mount.access is MountAccess.WRITE else "--ro-bind", source, mount.path]
    if mount.access is MountAccess.READ:
        return ["--overlay-src", source, "--overlay-src", str(mount.layer), "--ro-overlay", mount.path]
    work = mount.layer.with_suffix(".work")
    work.mkdir(exist_ok=True)
    return ["--overlay-src", source, "--overlay", str(mount.layer), str(work), mount.path]


def _private_place(path: str, rules: MountRules) -> Path | None:
    """Return where a path in the sandbox is stored on the disk, if it lies in one of the run's own folders.

    An earlier command of the run may have put a link there, which bubblewrap before 0.12 would follow out of it.
    """
    outer = rules.around(path)
    if outer is None or outer.is_in_place:
        return None
    place = Path(outer.layer or outer.source or "", paths.relative(path, outer.path))
    if not files.has_no_link(place.parent):
        raise Failure("sandbox_invalid", f"In the run's copy, a link stands on the way to {path}.")
    return place


def _make_mount_point(mount: Mount, rules: MountRules) -> None:
    """Create a mount point in the run's own folders. Bubblewrap cannot, in a folder that it has made read-only."""
    place = _private_place(mount.path, rules)
    if place is None:
        return
    if place.is_symlink():
        place.unlink()
    if Path(mount.source or mount.path).is_dir():
        place.mkdir(parents=True, exist_ok=True)
    elif not place.exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.touch()


def _link(link: str, target: str, rules: MountRules) -> list[str]:
    """Make a link that the view lacks, or return the options that have bubblewrap make it."""
    if rules.access_to(link) is not MountAccess.HIDDEN:
        return []
    place = _private_place(link, rules)
    if place is None:
        return ["--symlink", target, link]
    if not os.path.lexists(place):
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(target)
    return []


@cache
def _counts_only_own_processes() -> bool:
    """Return whether the limit on processes counts only the sandbox's. Before Linux 5.14 it counts all the user's."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)


@cache
def _system_view(folders: tuple[str, ...]) -> tuple[list[Mount], dict[str, str]]:
    """Return the mounts of the system's real paths, and the links to them. Private files in /etc are hidden."""
    real_paths = {path: os.path.realpath(path) for path in (*folders, *_SYSTEM_FILES) if Path(path).exists()}
    mounts = [Mount(path) for path in real_paths.values()]
    mounts += [Mount(entry.path, MountAccess.HIDDEN) for _, entry in files.walk(Path("/etc")) if _is_private(entry)]
    links = {link: target for link, target in real_paths.items() if link != target}
    return mounts, links


def _is_private(entry: os.DirEntry[str]) -> bool:
    """Return whether this user may read the entry, although not every user may."""
    if entry.is_symlink() or entry.stat().st_mode & stat.S_IROTH:
        return False
    return os.access(entry, os.R_OK)
