"""How a parameter names its own optimizer. The Trainer, a layer above, makes and runs it."""

from collections.abc import Mapping
from typing import Any

NO_OPTIMIZER = "none"
_PROGRESS = ("param_dict", "num_update", "_index_update_count", "_progress", "_all_")


def checked_choice(choice: Any) -> Any:
    """None, "none", an Optimizer, or a name with a dict of its arguments."""
    match choice:
        case None:
            return None
        case str():
            return NO_OPTIMIZER if choice.lower() == NO_OPTIMIZER else (choice.lower(), {})
        case (str() as name, Mapping() as options):
            return name.lower(), dict(options)  # A new pair, so each parameter's optimizer is new.
    if hasattr(choice, "update_multi_precision") and not isinstance(choice, type):
        return choice
    raise TypeError(
        "optimizer must be an Optimizer, its name, a pair such as ('sgd', {'momentum': 0.9}), "
        f"'none' for no updates, or None for the Trainer's; got {choice!r}"
    )


def are_alike(a: Any, b: Any) -> bool:
    """Whether two choices have the same type and settings, down to their schedules."""
    if a is b:
        return True
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(are_alike(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(are_alike, a, b))
    if type(a) is type(b) and (settings := _settings(a)):
        return are_alike(settings, _settings(b))
    return (a == b) is True


def describe_choice(choice: Any) -> str:
    if choice is None or choice == NO_OPTIMIZER:
        return "no optimizer" if choice else "the Trainer's optimizer"
    if isinstance(choice, tuple):
        return f"the optimizer {choice[0]!r}" + (f" with {choice[1]}" if choice[1] else "")
    numbers = {k: x for k, x in _settings(choice).items() if x and isinstance(x, int | float)}
    return f"the optimizer {type(choice).__name__} with {numbers}"


def _settings(owner: Any) -> dict[str, Any]:
    fields = getattr(owner, "__dict__", {})
    return {name: x for name, x in fields.items() if not name.startswith(_PROGRESS)}
