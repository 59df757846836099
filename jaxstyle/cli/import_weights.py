"""Converts the weights of naoto0804/pytorch-AdaIN into a model file for --model."""

from pathlib import Path

from jaxstyle.cli.common import Arguments, Parser, command, print_output_path


@command
def main(arguments: Arguments) -> None:
    parser = Parser(__doc__)
    parser.add_argument("encoder", type=Path, help="vgg_normalised.pth")
    parser.add_argument("decoder", type=Path, help="decoder.pth")
    parser.add_argument("output", type=Path, help="the .safetensors file to write")
    flags = parser.parse_args(arguments)
    from jaxstyle.batch.targets import check_not_an_input

    check_not_an_input([flags.output], [flags.encoder, flags.decoder])
    from jaxstyle.models.files import save_model
    from jaxstyle.models.torch_files import import_pytorch_adain

    save_model(flags.output, import_pytorch_adain(flags.encoder, flags.decoder))
    print_output_path(flags.output)
