"""Which signals ask a process to stop."""

import signal


def stop_signals() -> list[signal.Signals]:
    """A hang-up is one of them, unless `nohup` has said otherwise."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
