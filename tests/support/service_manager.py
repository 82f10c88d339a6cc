"""A stand-in for `systemctl --user`, `loginctl` and `launchctl` that really starts a unit's command line.

It is copied into a folder of its own, and keeps its state there as files. Like the real ones, it gives a job only the
unit's variables, and goes by a unit as it was when last loaded. It restarts nothing by itself.
"""

import json
import os
import plistlib
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(sys.argv[0]).parent


def unit_settings(text):
    """A systemd unit's values by key, with specifiers expanded."""
    settings = {}
    for key, value in re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE):
        settings.setdefault(key, []).append(re.sub("%(.)", lambda found: "%" if found[1] == "%" else "?", value))
    return settings


def read_unit(system, content):
    """The command and variables of a unit."""
    if system == "launchd":
        plist = plistlib.loads(content)
        return plist["ProgramArguments"], plist["EnvironmentVariables"]
    settings = unit_settings(content.decode())
    program, *arguments = shlex.split(settings["ExecStart"][0])
    expanded = [re.sub(r"\$(\$|\{\w*\})", lambda found: "$" if found[1] == "$" else "", word) for word in arguments]
    return [program, *expanded], dict(
        word.split("=", 1) for line in settings["Environment"] for word in shlex.split(line)
    )


def note(name, kind):
    return HERE / f"{name}.{kind}"


def pid_of(name):
    try:
        return int(note(name, "pid").read_text())
    except FileNotFoundError:
        return 0


def start(system, name):
    command, variables = read_unit(system, note(name, "loaded").read_bytes())
    note(name, "exit").unlink(missing_ok=True)
    started, tell = os.pipe()
    if os.fork():
        os.close(tell)
        os.read(started, 1)
        return
    os.setsid()
    log = os.open(note(name, "log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    process = subprocess.Popen(command, env={"PATH": "/usr/bin:/bin"} | variables, cwd="/")
    note(name, "new").write_text(str(process.pid))
    note(name, "new").rename(note(name, "pid"))
    os.close(tell)
    note(name, "exit").write_text(str(process.wait()))
    note(name, "pid").unlink()
    os._exit(0)


def stop(name, wait=True):
    if pid := pid_of(name):
        os.kill(pid, signal.SIGTERM)
    while wait and pid_of(name):
        time.sleep(0.02)


def exit_code(name):
    return note(name, "exit").read_text() if note(name, "exit").exists() and not pid_of(name) else None


def reload():
    for known in HERE.glob("*.path"):
        if (unit := Path(known.read_text())).exists():
            note(known.stem, "loaded").write_bytes(unit.read_bytes())
        else:
            note(known.stem, "loaded").unlink(missing_ok=True)


def systemctl(user, verb, *rest):
    assert user == "--user"
    name = Path(rest[-1]).name if rest else None
    match verb:
        case "show":
            idle = "dead" if exit_code(name) in (None, "0") else "auto-restart"
            print(f"MainPID={pid_of(name)}\nSubState={'running' if pid_of(name) else idle}")
            print(f"LoadState={'loaded' if note(name, 'loaded').exists() else 'not-found'}")
            print(f"UnitFileState={'enabled' if note(name, 'enabled').exists() else 'disabled'}")
        case "enable":
            note(name, "path").write_text(str(Path(rest[-1]).resolve(strict=True)))
            note(name, "enabled").touch()
        case "disable":
            note(name, "enabled").unlink(missing_ok=True)
        case "daemon-reload":
            reload()
        case "stop":
            stop(name)
        case "restart":
            stop(name)
            start("systemd", name)
        case _:
            sys.exit(1)


def launchctl(verb, target, plist=None):
    assert target.startswith(f"gui/{os.getuid()}")
    name = Path(plist).stem if plist else target.rpartition("/")[2]
    if note(name, "leaving").exists() and not pid_of(name):
        note(name, "leaving").rename(note(name, "busy"))
        note(name, "loaded").unlink()
    is_loaded = note(name, "loaded").exists()
    match verb:
        case "print-disabled":
            print("".join(f'\t\t"{label.stem}" => disabled\n' for label in HERE.glob("*.disabled")))
        case "print" if is_loaded:
            print(f"\tpid = {pid_of(name)}" if pid_of(name) else "\tstate = not running")
            print(f"\tlast exit code = {exit_code(name) or '(never exited)'}")
        case "enable":
            note(name, "disabled").unlink(missing_ok=True)
        case "disable":
            note(name, "disabled").touch()
        case "bootout" if is_loaded:
            stop(name, wait=False)
            note(name, "leaving").touch()
            sys.exit(36)
        case "bootstrap" if is_loaded or note(name, "busy").exists() or note(name, "disabled").exists():
            note(name, "busy").unlink(missing_ok=True)
            sys.exit(5)
        case "bootstrap":
            note(name, "loaded").write_bytes(Path(plist).read_bytes())
            start("launchd", name)
        case _:
            sys.exit(113)


def loginctl(*arguments):
    assert arguments == ("show-user", str(os.getuid()), "--property=Linger")
    print(f"Linger={'yes' if (HERE / 'linger').exists() else 'no'}")


if __name__ == "__main__":
    with (HERE / "calls").open("a") as calls:
        print(json.dumps(sys.argv[1:]), file=calls)
    if (HERE / "no-session").exists() or any((HERE / f"fail-{word}").exists() for word in sys.argv[1:3]):
        sys.exit(1)
    {"systemctl": systemctl, "launchctl": launchctl, "loginctl": loginctl}[Path(sys.argv[0]).name](*sys.argv[1:])
