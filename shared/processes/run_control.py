"""The lines that `solar run` writes to its runner. The end of the input cancels the run."""

from msgspec import Struct

SUSPEND = b"suspend\n"
RESUME = b"resume\n"


class Start(Struct, frozen=True):
    """The second line, after the claim. The runner is started before the command has read these options."""

    echo: bool
    api_url: str | None
