"""`mxnet.registry`: tables of subclasses by name, which libraries such as GluonNLP keep."""

from hybrid.core.subclasses import get_alias_func, get_create_func, get_register_func, get_registry

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]
