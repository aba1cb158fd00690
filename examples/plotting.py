"""The options of the examples that end with a picture."""

import argparse
import importlib.util
from pathlib import Path


def parse_with_plot(parser: argparse.ArgumentParser, default: str) -> argparse.Namespace:
    """Adds --plot and --no-plot. A picture that cannot be made is refused before any training."""
    parser.add_argument("--plot", type=Path, default=Path(default), metavar="FILE")
    parser.add_argument("--no-plot", dest="plot", action="store_const", const=None)
    options = parser.parse_args()
    if options.plot and not importlib.util.find_spec("matplotlib"):
        parser.error("the plot needs matplotlib; install it, or pass --no-plot")
    if options.plot and not options.plot.parent.is_dir():
        parser.error(f"there is no folder {options.plot.parent} for the plot")
    return options
