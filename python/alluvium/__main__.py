"""The `alluvium` command."""

import signal
import sys

from alluvium import _native


def main() -> None:
    # The command handles Ctrl-C itself. Python's handler would add a traceback at the end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["alluvium", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
