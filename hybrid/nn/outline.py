"""`Block.save` and `Block.load`: the parameters, and which blocks of the tree are hybridized."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from hybrid.core.errors import FormatError
from hybrid.formats.atomic import FileName, atomic_write
from hybrid.formats.symbol_json import MOST_BYTES

if TYPE_CHECKING:
    from hybrid.nn.block import Block


def save(self: Block, prefix: FileName) -> None:
    """Write `prefix-model.params`, and an outline of the tree to `prefix-model.json`."""
    outline: dict[str, Any] = {}
    records = {"": outline}
    for path, parent, key, block in _walk(self):
        # For MXNet, "hybridized" promises a stored graph. Plans here are traced anew.
        records[path] = records[parent][key] = {
            "orig_name": block.name,
            "hybridized": False,
            "active": block._active,
            "children": {child.name: name for name, child in block._children.items()},
        }
    self.save_parameters(f"{os.fspath(prefix)}-model.params")
    with atomic_write(f"{os.fspath(prefix)}-model.json") as file:
        file.write(json.dumps(outline).encode())


def load(self: Block, prefix: FileName) -> None:
    """Load what `save` wrote into a block that was built the same way, and hybridize it alike."""
    filename = f"{os.fspath(prefix)}-model.json"
    with open(filename, "rb") as file:
        try:
            records = {"": json.loads(file.read(MOST_BYTES))}
        except (ValueError, RecursionError) as reason:
            raise FormatError(f"{filename} is not JSON: {reason}") from None
    hybridized = []
    for path, parent, key, block in _walk(self):
        record = records[parent].get(key) if isinstance(records[parent], dict) else None
        if not isinstance(record, dict):
            raise FormatError(f"{filename} outlines another network: it lacks the block {key!r}")
        records[path] = record
        if record.get("hybridized") or record.get("active"):
            hybridized.append(block)
    self.load_parameters(f"{os.fspath(prefix)}-model.params")
    for block in hybridized:
        if not block._active:
            block.hybridize()


def _walk(root: Block) -> list[tuple[str, str, str, Block]]:
    """Each block after its parent: its path, the parent's path, its key in the file and itself."""
    paths = {f"/{path}": block for path, block in root._descendants()}
    parents = {f"{path}{name}.": path for path, block in paths.items() for name in block._children}
    return [
        (path, parents.get(path, ""), f"{type(block).__name__.lower()}{number}", block)
        for number, (path, block) in enumerate(paths.items())
    ]
