"""Architectures of other packages, found through entry points."""

from jaxstyle.errors import InputError, describe_error

MODEL_GROUP = "jaxstyle.models"


def import_model_plugin(kind: str) -> None:
    """Imports the module of any installed entry point named `kind`, which calls `register_model`."""
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=MODEL_GROUP, name=kind):
        try:
            entry_point.load()
        except Exception as error:  # another package's code
            raise InputError(
                f"cannot import {entry_point.value} for the architecture {kind} "
                f"({type(error).__name__}: {describe_error(error)})"
            ) from error
