"""MXNet's operators, by topic. Importing a topic enters its operators in the registry."""

import importlib
import pkgutil

for _topic in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_topic.name}")
