"""The exception for invalid input."""


class InputError(Exception):
    """Invalid input. The message names the cause and the remedy, and the command exits with status 2."""


class UnsuitableScanError(InputError):
    """A model refuses a valid scan of another modality or body part."""
