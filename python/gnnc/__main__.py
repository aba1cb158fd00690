"""`python -m gnnc doctor`."""

import argparse
import sys

from ._cli.doctor import examine

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m gnnc")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="show what gnnc finds here, and what to install")
    parser.parse_args()
    sys.exit(0 if examine() else 1)
