"""`hybrid` under MXNet's name. Python finds this only when the folder above is on its path."""

import importlib as _importlib
import importlib.util as _util
import os as _os
import sys as _sys

if _util.find_spec("hybrid") is None:
    # Another interpreter has inherited the path. It keeps whatever MXNet it has.
    _folder = _os.path.dirname(_os.path.dirname(__file__))
    _sys.path[:] = [_entry for _entry in _sys.path if _entry != _folder]
    del _sys.modules[__name__]
    _importlib.import_module(__name__)
else:
    from hybrid.compat.alias import fill as _fill

    _fill(_sys.modules[__name__])
