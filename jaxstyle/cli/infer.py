"""Stylizes images, directories and videos. With no flags, stylizes the bundled example."""

import functools
from pathlib import Path

from jaxstyle import __version__
from jaxstyle.assets import EXAMPLE_PHOTO, find_bundled_models
from jaxstyle.batch.targets import OutputOptions
from jaxstyle.cli.common import Arguments, Parser, command, start_jax
from jaxstyle.cli.pipes import redirect_pipes
from jaxstyle.cli.request import parse_request
from jaxstyle.controls import Controls
from jaxstyle.specs import ANY_STYLE_CONTROLS, COMMON_CONTROLS, CTDP_CONTROLS, get_spec


def _build_parser() -> Parser:
    parser = Parser(__doc__)
    parser.add_argument("--version", action="version", version=f"jaxstyle {__version__}")
    parser.add_argument("--list-models", action="store_true", help="list the bundled models")

    group = parser.add_argument_group("inputs")
    add_paths = functools.partial(group.add_argument, nargs="+", type=Path, metavar="PATH", default=[], action="extend")
    add_paths("--content", help="images, videos or directories; - is an image on standard input")
    add_paths("--style", help="images or directories: a result for each, unless --weights or --mask")
    add_paths("--mask", help="for each style, an image, video or directory: white where it goes")
    add_paths("--style-mask", help="for each style, an image: white on the part to draw from")
    group.add_argument(
        "--detail-mask",
        type=lambda text: text if text in ("auto", "none") else Path(text),
        default="auto",
        metavar="auto|none|PATH",
        help="an image, video or directory: white keeps the content's detail (default: auto, which detects faces)",
    )
    group.add_argument(
        "--fps", metavar="RATE", help="of a sequence such as frames/%%04d.png, as 30000/1001 (default: 24)"
    )
    group.add_argument("--model", default="lite", metavar="NAME", help="a bundled name, weights file or run directory")

    group = parser.add_argument_group("outputs")
    group.add_argument("--output", metavar="PATH", help="a file, a directory, or - for standard output")
    group.add_argument(
        "--sweep",
        nargs="+",
        default=[],
        action="extend",
        metavar="NAME=VALUE,VALUE",
        help="one result for each value of a control; two sweeps give a grid",
    )
    group.add_argument("--sheet", type=Path, metavar="PATH", help="also write a labelled contact sheet of all results")
    group.add_argument("--overwrite", action="store_true", help="replace the result of a source that has changed")
    group.add_argument("--features", metavar="LAYER", help="CTDP: write a sheet of this layer's feature maps")
    parser.set_defaults(is_piped=False)
    parser.add_vgg_weights_flag()
    parser.add_distributed_flag()
    parser.add_fields(OutputOptions, "written images")
    shared = [name for name in ANY_STYLE_CONTROLS if name in CTDP_CONTROLS]
    for title, names in (("lite and vgg", ANY_STYLE_CONTROLS), ("CTDP", CTDP_CONTROLS)):
        parser.add_fields(Controls, title, [name for name in names if name not in shared])
    parser.add_fields(Controls, "every model", [*shared, *COMMON_CONTROLS], quality="good, but draft for CTDP")
    return parser


@command
def main(arguments: Arguments) -> int:
    flags = _build_parser().parse_args(arguments)
    if flags.list_models:
        for name in find_bundled_models():
            print(f"{name:24}{get_spec(name.partition('-')[0]).about}")
        return 0
    flags.content = flags.content or [EXAMPLE_PHOTO]
    with redirect_pipes(flags) as on_written:
        request = parse_request(flags)  # bad input is refused before JAX loads
        start_jax(flags.distributed)
        import jax

        from jaxstyle.cli.execution import execute_request

        if flags.distributed is not None:  # the processes exchange nothing more, and one's death need not end the rest
            jax.distributed.shutdown()
        execute_request(request, on_written)
    return 1 if request.failures else 0
