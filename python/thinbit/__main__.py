"""The `thinbit` command, which becomes the program that the package holds."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("bin") / "thinbit"
    try:
        os.execv(program, ["thinbit", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"error: cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main()
