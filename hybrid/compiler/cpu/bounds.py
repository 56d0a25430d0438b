"""A maximum or minimum with a constant needs no test for NaN, which halves the cost of a clip."""

from dataclasses import replace

import numpy as np

from hybrid.compiler.kernel import Body, Instruction
from hybrid.compiler.views import Role, View
from hybrid.core import primitives as p

_WITH_A_NUMBER: dict[p.Elementwise, p.Elementwise] = {
    p.maximum: replace(p.maximum, c="{0} <= {1} ? {1} : {0}"),
    p.minimum: replace(p.minimum, c="{0} >= {1} ? {1} : {0}"),
}


def with_plain_bounds(body: Body) -> Body:
    def is_number(register: int) -> bool:
        load = register - len(body.given)
        return 0 <= load < len(body.loads) and _is_number(body.loads[load])

    def plain(step: Instruction) -> Instruction:
        if step.primitive in _WITH_A_NUMBER and is_number(step.operands[1]):
            return step._replace(primitive=_WITH_A_NUMBER[step.primitive])
        return step

    return replace(body, instructions=list(map(plain, body.instructions)))


def _is_number(view: View) -> bool:
    if view.buffer.role is not Role.CONSTANT:
        return False
    return not np.isnan(np.frombuffer(view.buffer.constant, view.dtype)).any()
