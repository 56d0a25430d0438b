"""What reading a data set raises and warns of."""


class DataError(ValueError):
    """A data set cannot be read. The message names the file."""


class DataWarning(UserWarning):
    """Some labels were dropped or changed. The message counts them and names a file."""
