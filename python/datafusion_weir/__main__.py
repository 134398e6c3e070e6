"""The `weir` command."""

import signal
import sys

from . import _native


def main() -> int:
    """Runs the shell with the process's arguments, and returns its exit status."""
    # The shell listens for Ctrl-C itself. Python's handler would raise once the shell had returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_shell(["weir", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
