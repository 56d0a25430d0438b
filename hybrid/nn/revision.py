"""Telling compiled plans that a block or a parameter has changed."""

import itertools
from collections.abc import Iterable

_clock = itertools.count(1)
_latest = 0


class Revised:
    """Something whose changes outdate the plans that were traced through it."""

    _revision = 0

    def _revise(self) -> None:
        global _latest
        self.__dict__["_revision"] = revision = next(_clock)
        _latest = revision


class Snapshot:
    """Whether any of these objects was revised since. One comparison while nothing changes."""

    def __init__(self, watched: Iterable[Revised]) -> None:
        self._checked = _latest
        self._revisions = [(item, item._revision) for item in watched]

    def is_current(self) -> bool:
        latest = _latest
        if self._checked != latest:
            if any(item._revision != revision for item, revision in self._revisions):
                return False
            self._checked = latest
        return True
