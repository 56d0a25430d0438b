# For type checkers. At run time, `hybrid.compat` registers `hybrid.compat.gluon` under this path.
from hybrid.compat.gluon import *  # noqa: F403
