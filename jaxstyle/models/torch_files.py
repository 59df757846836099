"""Weights that PyTorch saved."""

import os

import numpy as np

from jaxstyle.errors import InputError, build_missing_extra_error
from jaxstyle.models.tensors import from_torch_layout, with_tensors
from jaxstyle.models.vgg import VGG


def read_state_dict(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Reads tensors only: no code in the file runs."""
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file")
    try:
        import torch
    except ImportError as error:
        raise build_missing_extra_error("torch", f"reading {path}") from error
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.detach().float().numpy() for name, tensor in state.items()}
    except Exception as error:  # unpickling a broken file can raise anything
        raise InputError(f"{path}: not a PyTorch state dict of plain tensors") from error


def import_pytorch_adain(encoder: str | os.PathLike[str], decoder: str | os.PathLike[str]) -> VGG:
    """Returns the network of naoto0804/pytorch-AdaIN, from its `vgg_normalised.pth` and `decoder.pth`."""
    model = VGG(None, depth=19, pytorch_adain=True)
    for part, path, names in (
        ("encoder", encoder, ("input", *model.encoder.names)),
        ("decoder", decoder, model.decoder.names),
    ):
        state = read_state_dict(path)
        # Both are an nn.Sequential, whose keys are indices.
        indices = sorted(int(key[:-7]) for key in state if key.endswith(".weight") and key[:-7].isdigit())
        tensors = {
            f"{name}.{field}": from_torch_layout(state[f"{index}.{torch_field}"])
            for name, index in zip(names, indices, strict=False)
            for torch_field, field in (("weight", "kernel"), ("bias", "bias"))
            if f"{index}.{torch_field}" in state
        }
        setattr(model, part, with_tensors(getattr(model, part), tensors, f"{path} is not pytorch-AdaIN's {part}"))
    return model
