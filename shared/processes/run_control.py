"""The lines that `solar run` writes to its runner, after the claim. The end of the input cancels the run."""

SUSPEND = b"suspend\n"
RESUME = b"resume\n"
