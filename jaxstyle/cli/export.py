"""Writes a model as one ONNX file that stylizes uint8 images: a draft, or with --quality the refined result."""

from importlib.util import find_spec
from pathlib import Path

from jaxstyle.cli.common import Arguments, Parser, command, print_output_path, show_progress, start_jax
from jaxstyle.controls import Controls
from jaxstyle.errors import InputError, build_missing_extra_error
from jaxstyle.export import FIXED_CONTROLS
from jaxstyle.io.files import write_atomically


@command
def main(arguments: Arguments) -> None:
    parser = Parser(__doc__)
    parser.add_argument("--model", default="lite", help="a bundled name, weights file or run directory (default: lite)")
    parser.add_argument("--output", type=Path, required=True, help="the .onnx file to write")
    parser.add_argument(
        "--size", type=int, nargs=2, metavar=("H", "W"), help="the content's; a draft's is free by default"
    )
    parser.add_argument("--style", type=Path, help="an image to fix in the file, in place of the style input")
    parser.add_vgg_weights_flag()
    parser.add_fields(Controls, "controls that are fixed in the file", FIXED_CONTROLS)
    flags = parser.parse_args(arguments)
    if flags.output.suffix.lower() != ".onnx":
        raise InputError(f"{flags.output}: --output must end in .onnx")
    if not find_spec("onnx"):
        raise build_missing_extra_error("export", "exporting")

    with write_atomically(flags.output) as temporary:
        start_jax()
        from jaxstyle.export.model import to_onnx
        from jaxstyle.models.files import load_model

        with show_progress("downloading VGG-16") as on_download:
            model = load_model(flags.model, vgg_weights=flags.vgg_weights, progress=on_download)
        controls = {name: getattr(flags, name) for name in FIXED_CONTROLS if name in flags}
        temporary.write_bytes(to_onnx(model, flags.style, shape=flags.size, **controls).SerializeToString())
    print_output_path(flags.output)
