"""The sandbox on macOS: a Seatbelt profile that denies everything but what the `SandboxView` lists."""

from pathlib import Path

from worker.base.scratch import Scratch
from worker.sandbox.view import Mount, MountAccess, MountRules, SandboxNetwork, SandboxView

_PROGRAM = "/usr/bin/sandbox-exec"
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/opt/homebrew", "/nix/store", "/private/etc", "/private/var/select"),
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/private/var/db/timezone"),
    *("/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Applications/Xcode.app"),
    *("/private/var/db/dyld", "/private/var/run/resolv.conf"),
)
# These look up users and write logs. The Keychain's service is not among them.
_SERVICES = (
    "com.apple.system.opendirectoryd.libinfo",
    "com.apple.system.opendirectoryd.membership",
    "com.apple.bsd.dirhelper",
    "com.apple.logd",
    "com.apple.system.logger",
    "com.apple.system.notification_center",
)
_CERTIFICATE_RULES = '(allow mach-lookup (global-name "com.apple.trustd") (global-name "com.apple.trustd.agent"))\n'
_OPEN_NETWORK_RULES = """\
(allow mach-lookup (global-name "com.apple.SystemConfiguration.DNSConfiguration") (global-name "com.apple.networkd"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd"))
(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "localhost:*"))
"""
_PORT_RULES = """\
(allow network-outbound (remote ip "localhost:{0}"))
(allow network-bind network-inbound (local ip "localhost:{0}"))
"""
_BASE = f"""\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem user-preference-read)
(allow signal (target same-sandbox))
(allow process-info* (target same-sandbox))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero"))
(allow file-read* file-write* file-ioctl (literal "/dev/null") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow mach-lookup {" ".join(f'(global-name "{service}")' for service in _SERVICES)})
"""
# A wildcard does not undo an earlier rule that names its operation, so the rules that allow name it too.
_RULES = {
    MountAccess.READ: "(allow file-read* file-read-data file-map-executable (subpath {}))",
    MountAccess.WRITE: "(allow file-read* file-read-data file-write* file-map-executable (subpath {}))",
    MountAccess.HIDDEN: "(deny file-read-data file-write* (subpath {}))",
}


class Seatbelt:
    nests = False
    remaps = False
    has_own_loopback = False
    network_probe = '/usr/bin/nc -z 127.0.0.1 "$1" && echo network'
    system: tuple[str, ...] = _SYSTEM
    remedy = f"Solar needs {_PROGRAM}, which is part of macOS, and cannot use it from inside another sandbox."

    def home(self, scratch: Scratch) -> str:
        return str(scratch.home)

    def tmp(self, scratch: Scratch) -> str:
        return str(scratch.tmp)

    def wrap(self, view: SandboxView, argv: list[str]) -> list[str]:
        own = [Mount(str(folder), MountAccess.WRITE) for folder in (view.scratch.home, view.scratch.tmp)]
        rules = MountRules([*map(Mount, _SYSTEM), *view.mounts, *own]).in_order()
        clauses = [(_RULES[rule.access], rule.path) for rule in rules]
        # Rules match by path, so a run could expose a hidden file by renaming a folder above it.
        pinned: set[str] = set()
        for rule in rules:
            if rule.access is MountAccess.HIDDEN:
                pinned.update(map(str, Path(rule.path).parents))
        clauses += [("(deny file-write-unlink (literal {}))", path) for path in sorted(pinned)]
        # Paths go in as parameters, so that no name is ever read as part of the profile.
        profile = _BASE + _network_rules(view.network)
        profile += "\n".join(clause.format(f'(param "P{number}")') for number, (clause, _) in enumerate(clauses))
        parameters = [f"-DP{number}={path}" for number, (_, path) in enumerate(clauses)]
        return [_PROGRAM, "-p", profile, *parameters, "--", *argv]


def _network_rules(network: SandboxNetwork) -> str:
    if network.is_open:
        return _OPEN_NETWORK_RULES + _CERTIFICATE_RULES
    rules = "".join(_PORT_RULES.format(port) for port in network.ports)
    return rules + _CERTIFICATE_RULES if network.checks_certificates else rules
