"""`ppal select`."""


def select() -> None:
    """Pick a batch from raw images, with a trained detector or its saved predictions."""
    raise NotImplementedError
