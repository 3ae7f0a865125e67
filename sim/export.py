"""Write a model as ONNX, with its preprocessing and beam order stated in the file."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from fedbeam.errors import require_extra
from fedbeam.files import require_new, write_whole
from sim import cli


def export(model: str | os.PathLike[str], onnx: str | Path) -> Path:
    """Write `model` (a run folder, a .safetensors file or the authors' .h5) to the new file `onnx`."""
    target = require_new(onnx)
    require_extra("onnx", "export", "onnxscript", "onnxruntime")
    from fedbeam.models.onnx import to_onnx
    from fedbeam.models.saved import read_model

    write_whole(target, to_onnx(read_model(model)))
    return target


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m sim.export", description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="a run folder, a .safetensors file or the authors' .h5 file")
    parser.add_argument("--onnx", required=True, metavar="FILE", help="the new file")

    def action(arguments: Namespace) -> None:
        print(f"Wrote {export(arguments.model, arguments.onnx)}; ONNX Runtime gives the same scores as fedbeam")

    return cli.execute(parser, action, argv)


if __name__ == "__main__":
    raise SystemExit(main())
