"""Telling compiled plans that a block or a parameter has changed."""

import itertools
from collections.abc import Iterable

_clock = itertools.count(1)
latest = 0  # The newest revision of anything.


class Revised:
    """Something whose changes outdate the plans that were traced through it."""

    _revision = 0

    def _revise(self) -> None:
        global latest
        self.__dict__["_revision"] = revision = next(_clock)
        latest = revision


settings = Revised()  # Those of the whole process, on which every plan depends.


class Snapshot:
    """Whether any of these objects was revised since. One comparison while nothing changes."""

    def __init__(self, watched: Iterable[Revised]) -> None:
        self._checked = latest
        self._revisions = [(item, item._revision) for item in watched]

    def is_current(self) -> bool:
        now = latest
        if self._checked != now:
            if any(item._revision != revision for item, revision in self._revisions):
                return False
            self._checked = now
        return True
