"""Export benchmark models as SavedModels, with sample inputs. Existing exports are kept."""

import argparse
import sys

from benchmarks.zoo.catalog import CATALOG, EXTRAS, ZOO
from benchmarks.zoo.store import ExportError, ensure


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo", description=__doc__)
    parser.add_argument(
        "names",
        nargs="+",
        choices=["all", *CATALOG],
        metavar="NAME",
        help=f"'all' or any of {', '.join(ZOO)}; by name only: {', '.join(EXTRAS)}",
    )
    parser.add_argument("--dir", help="where to export (default: $GRAPHOPT_ZOO or build/zoo)")
    arguments = parser.parse_args()
    names = [name for given in arguments.names for name in (ZOO if given == "all" else [given])]
    status = 0
    for name in dict.fromkeys(names):
        try:
            print(ensure(name, arguments.dir), flush=True)
        except ExportError as error:  # One failed download should not cost the other models.
            print(error, file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
