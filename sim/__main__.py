"""`fedbeam NAME …` is `python -m sim.NAME …`."""

import importlib
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence

from fedbeam import __version__

COMMANDS = {
    "run": "train one federation",
    "sweep": "compare strategies, partitions or any other setting, over seeds",
    "report": "write the report of finished runs or sweeps",
    "evaluate": "score a saved model",
    "data": "inspect, convert, generate or shard data",
    "export": "write a model as ONNX",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    parser = ArgumentParser(
        prog="fedbeam",
        description="A federated-learning simulator for LIDAR-aided mmWave beam selection.",
        epilog="commands:\n" + "\n".join(f"  {name:<10}{purpose}" for name, purpose in COMMANDS.items()),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="each has its own --help")
    return importlib.import_module(f"sim.{parser.parse_args(words[:1]).command}").main(words[1:])


if __name__ == "__main__":
    raise SystemExit(main())
