"""The sandbox on macOS: a Seatbelt profile that denies everything but what the `SandboxView` lists."""

from pathlib import Path

from worker.base.scratch import Scratch
from worker.sandbox import mac_temporary_files
from worker.sandbox.view import Mount, MountAccess, MountRules, SandboxNetwork, SandboxView

_PROGRAM = "/usr/bin/sandbox-exec"
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/opt/homebrew", "/nix/store", "/private/etc", "/private/var/select"),
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/private/var/db/timezone"),
    *("/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Applications/Xcode.app"),
    *("/private/var/db/dyld", "/private/var/run/resolv.conf", "/private/var/db/DarwinDirectory"),
    *("/System/iOSSupport", "/Library/Java", "/Library/Preferences/Logging"),
    # Xcode's tools do not start until they have read here that the licence was accepted.
    "/Library/Preferences/com.apple.dt.Xcode.plist",
)
# These look up users, write logs and report on power. The Keychain's service and Launch Services are not among them.
_SERVICES = (
    "com.apple.system.opendirectoryd.libinfo",
    "com.apple.system.opendirectoryd.membership",
    "com.apple.bsd.dirhelper",
    "com.apple.logd",
    "com.apple.logd.events",
    "com.apple.PowerManagement.control",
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
# `(deny default)` leaves some operations open, so those are denied by name. Of two rules that match, the later counts.
_PROCESS_RULES = """\
(allow process-exec process-fork)
(allow signal (target same-sandbox))
(allow mach-priv-task-port (target same-sandbox))
(allow process-info* (target same-sandbox))
(allow sysctl-read)
; Either of these would show the environment, and so the keys, of the user's other processes.
(deny sysctl-read (sysctl-name-regex #"procargs"))
(deny process-info-pidinfo)
(allow process-info-pidinfo (target same-sandbox))
; Java and V8 ask about the processor by writing to these.
(allow sysctl-write (sysctl-name "kern.grade_cputype") (sysctl-name "kern.tcsm_enable"))
(allow ipc-posix-sem)
; OpenMP, which PyTorch uses, registers itself in shared memory.
(allow ipc-posix-shm-read-data ipc-posix-shm-write-create ipc-posix-shm-write-unlink
  (ipc-posix-name-prefix "/__KMP_REGISTERED_LIB_"))
"""
_FILE_RULES = """\
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/autofs_nowait"))
(allow file-read* file-write* file-ioctl (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow file-read* file-write-data file-ioctl (literal "/dev/dtracehelper"))
; The system's libraries use these to guard a database's files, to set a file's flags, and to ask for a container.
(allow system-mac-syscall (mac-policy-name "vnguard"))
(allow system-fsctl (fsctl-command FSIOC_CAS_BSDFLAGS))
(allow system-mac-syscall (require-all (mac-policy-name "Sandbox") (mac-syscall-number 67)))
; F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file that is open only for reading.
(deny system-fcntl (fcntl-command 80 110))
"""
# Only a terminal that the run itself has opened carries the extension, so the user's terminals stay closed to it.
# A run starts with no controlling terminal, so /dev/tty is one of its own too.
_TERMINAL_RULES = """\
(allow pseudo-tty)
(allow file-read* file-write* file-ioctl (literal "/dev/ptmx") (literal "/dev/tty"))
(allow file-read* file-write* (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
"""
_SERVICE_RULES = f"""\
(allow mach-lookup {" ".join(f'(global-name "{service}")' for service in _SERVICES)})
(deny mach-lookup (xpc-service-name-prefix ""))
(allow ipc-posix-shm-read* (ipc-posix-name "apple.shm.notification_center"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
; The first kind of socket reaches only the kernel. Where a Unix socket may connect is decided by its path, below.
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow system-socket (socket-domain AF_UNIX))
"""
# Codex does not start unless it can read its managed preferences. Those of other programs can hold secrets.
_PREFERENCE_RULES = """\
(allow mach-lookup (global-name "com.apple.cfprefsd.daemon") (global-name "com.apple.cfprefsd.agent"))
(allow mach-lookup (local-name "com.apple.cfprefsd.agent"))
(allow ipc-posix-shm-read* (ipc-posix-name-prefix "apple.cfprefs."))
(allow user-preference-read (preference-domain "com.openai.codex"))
"""
_BASE = (
    f"(version 1)\n(deny default)\n{_PROCESS_RULES}{_FILE_RULES}{_TERMINAL_RULES}{_SERVICE_RULES}{_PREFERENCE_RULES}"
)
# A run's processes may talk to each other through sockets in its private home and its temporary folder.
_SOCKET_RULES = (
    "(allow network-bind network-inbound (local unix-socket (subpath {})))",
    "(allow network-outbound (remote unix-socket (subpath {})))",
)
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

    def prepare_variables(self, scratch: Scratch, search_path: str) -> dict[str, str]:
        return mac_temporary_files.prepare(scratch, search_path)

    def wrap(self, view: SandboxView, argv: list[str]) -> list[str]:
        own = [Mount(str(folder), MountAccess.WRITE) for folder in (view.scratch.home, view.scratch.tmp)]
        rules = MountRules([*map(Mount, _SYSTEM), *view.mounts, *own, Mount(str(view.scratch.wrappers))]).in_order()
        clauses = [(_RULES[rule.access], rule.path) for rule in rules]
        # Rules match by path, so a run could expose a hidden file by renaming a folder above it.
        pinned: set[str] = set()
        for rule in rules:
            if rule.access is MountAccess.HIDDEN:
                pinned.update(map(str, Path(rule.path).parents))
        clauses += [("(deny file-write-unlink (literal {}))", path) for path in sorted(pinned)]
        clauses += [(clause, mount.path) for mount in own for clause in _SOCKET_RULES]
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
