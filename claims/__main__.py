"""Try a paper's claim: python -m claims ID [--quick] [--data PATH]"""

import argparse
from importlib import import_module
from pathlib import Path

HELPERS = {"toy", "behaviour", "digits"}
MODULES = {path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - HELPERS
IDS = sorted(name.replace("_", "-") for name in MODULES)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("id", choices=IDS, type=lambda text: text.replace("_", "-"))
    parser.add_argument("--quick", action="store_true", help="a tiny version on made-up data")
    parser.add_argument("--data", type=Path, help="the data that the claim's docstring names")
    parser.add_argument(
        "--seed", type=int, default=1000, help="seeds below 1000 are for development"
    )
    arguments = parser.parse_args(argv)
    claim = import_module(f"claims.{arguments.id.replace('-', '_')}")
    if not (arguments.quick or arguments.data):
        parser.error(f"give --data or --quick\n\n{claim.__doc__}")
    claim.run(None if arguments.quick else arguments.data, arguments.seed)


if __name__ == "__main__":
    main()
