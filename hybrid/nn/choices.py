"""Checking an argument that names one of a few options."""


def one_of(name: str, given: str, *choices: str) -> str:
    if given not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {given!r}")
    return given
