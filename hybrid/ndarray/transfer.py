"""Copies between devices, which gradients follow back."""

from collections.abc import Mapping, Sequence

from hybrid.core.context import Context, to_host
from hybrid.core.state import state
from hybrid.core.value import Origin, Value, from_numpy


class _Transfer(Origin):
    def pull(self, grads: Mapping[int, Value], needed: Sequence[bool]) -> list[Value]:
        return [transfer(grads[0], source.ctx) for source in self.inputs or ()]


def transfer(value: Value, ctx: Context) -> Value:
    is_upload = (value.ctx.device_type, ctx.device_type) == ("cpu", "gpu")  # It copies anyway.
    moved = from_numpy(value.read() if is_upload else to_host(value.read(), value.ctx), ctx)
    if state.recording and value.origin is not None:
        moved.origin = _Transfer([value])
    return moved
