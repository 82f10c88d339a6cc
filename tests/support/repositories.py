import os
import shutil
import subprocess


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *identity, "-c", "safe.directory=*", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, text=True).stdout


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
        if content.startswith("#!"):
            (folder / name).chmod(0o755)


def commit(folder, files=None):
    """Commit everything, in a repository that is made if need be. Returns the commit."""
    write(folder, files or {})
    for arguments in (("init", "--initial-branch=main"), ("add", "."), ("commit", "--allow-empty", "-m", "A commit")):
        git(folder, *arguments)
    return git(folder, "rev-parse", "HEAD").strip()


def rearrange(folder, dice, depth=2):
    """Each name is left as it is, removed, or made a file, a link or a folder."""
    for path in (folder / name for name in "abc"):
        kind = dice.choice(("same", "gone", "file", "link", *["folder"] * depth))
        is_folder = path.is_dir() and not path.is_symlink()
        if kind != "same" and not (is_folder and kind == "folder"):
            shutil.rmtree(path) if is_folder else path.unlink(missing_ok=True)
        if kind == "file":
            path.write_text(str(dice.random()))
        elif kind == "link":
            path.symlink_to(dice.choice("abc"))
        elif kind == "folder":
            path.mkdir(exist_ok=True)
            rearrange(path, dice, depth - 1)
