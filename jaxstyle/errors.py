"""The error that bad input raises."""


class InputError(ValueError):
    """A file or value that cannot be used. The message is one line that names the cause.

    Attributes:
        parameter: the control or config field that the message names first, if it is the cause.
    """

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


def describe_error(error: BaseException) -> str:
    """Returns the message of `error` on one line, without an errno or a file name."""
    return getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__


def describe_memory_error(error: BaseException) -> str | None:
    """Returns a message if the host or a device ran out of memory, and None for any other error."""
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
        return "out of memory: use a smaller tile or size, or in training a smaller batch size"
    return None


def build_missing_extra_error(extra: str, purpose: str) -> InputError:
    return InputError(f'{purpose} needs the {extra} extra: pip install ".[{extra}]"')
