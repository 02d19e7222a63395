"""The `anywarp` command."""

import signal
import sys

from anywarp._native import run_command


def main() -> int:
    """Run the command with this process's arguments, and return its exit status."""
    # Python's handler would never run while the command does, and a program that `exec` starts
    # would inherit what Python ignores.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return run_command(["anywarp", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
