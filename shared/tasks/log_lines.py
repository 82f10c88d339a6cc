"""The lines by which a run's log marks a step, what that printed, and how it ended."""

STEP = "> "
OUTPUT = "  | "
STATUS = "  = "


def step(description: str) -> str:
    return f"{STEP}{description}\n"


def command_output(printed: str, status: str) -> str:
    return "".join(f"{OUTPUT}{line}\n" for line in printed.splitlines()) + ending(status)


def ending(status: str) -> str:
    return f"{STATUS}{status}\n"
