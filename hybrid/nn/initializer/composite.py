"""Initializers that leave each array, or each part of one, to another."""

import logging
import math
import os
import re
from collections.abc import Mapping, Sequence

from hybrid import ndarray as nd
from hybrid.formats import params as params_file
from hybrid.formats.atomic import FileName
from hybrid.ndarray import NDArray
from hybrid.nn.choices import one_of
from hybrid.nn.initializer.base import InitDesc, Initializer, create, register
from hybrid.nn.initializer.values import LSTMBias
from hybrid.ops.recurrent import GATES, Stack


class Mixed(Initializer):
    """Uses the first of `initializers` whose regular expression matches the start of the name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Initializer | str]) -> None:
        if len(patterns) != len(initializers):
            raise ValueError(f"got {len(patterns)} patterns for {len(initializers)} initializers")
        super().__init__(patterns=list(patterns), initializers=list(initializers))
        self.map = list(zip(map(re.compile, patterns), map(create, initializers), strict=True))

    def __call__(self, desc: str, arr: NDArray) -> None:
        self._chosen(desc)(desc, arr)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        self._chosen(name)._init_weight(name, arr)

    def _chosen(self, name: str) -> Initializer:
        for pattern, initializer in self.map:
            if pattern.match(name):
                return initializer
        raise ValueError(f"no pattern matches {name!r}. End the patterns with '.*' for a default")


@register
class Load(Initializer):
    """Copies arrays by name from a `.params` file or a dict. `default_init` fills the rest."""

    def __init__(
        self,
        param: FileName | Mapping[str, NDArray],
        default_init: Initializer | str | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(param=param, default_init=default_init)
        saved = params_file.load(param) if isinstance(param, str | os.PathLike) else param
        if not isinstance(saved, Mapping):
            raise ValueError(f"Load needs arrays with names, got {param!r:.200}")
        self.param = {params_file.without_role(name): array for name, array in saved.items()}
        self.default_init = None if default_init is None else create(default_init)
        self.verbose = verbose

    def __call__(self, desc: str, arr: NDArray) -> None:
        if not self._load(desc, arr):
            self._default(desc)(desc, arr)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if not self._load(name, arr):
            self._default(name)._init_weight(name, arr)

    def _load(self, name: str, arr: NDArray) -> bool:
        if name not in self.param:
            return False
        saved = self.param[name]
        if saved.shape != arr.shape:
            raise ValueError(f"{name!r} has the shape {arr.shape}, but was saved as {saved.shape}")
        arr[:] = saved
        if self.verbose:
            logging.info("Initialized %s by loading", name)
        return True

    def _default(self, name: str) -> Initializer:
        if self.default_init is None:
            raise ValueError(f"there is no saved value for {name!r}, and no default_init")
        return self.default_init


@register
class FusedRNN(Initializer):
    """Fills the one vector of the `RNN` operator gate by gate, with `init` or else the default."""

    def __init__(
        self,
        init: Initializer | str | None,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = None if init is None else create(init)
        self._stack = Stack(one_of("mode", mode, *GATES), num_hidden, num_layers, bidirectional)
        self._forget_bias = forget_bias
        super().__init__(
            init=None if self._init is None else self._init.dumps(),
            num_hidden=num_hidden,
            num_layers=num_layers,
            mode=mode,
            bidirectional=bidirectional,
            forget_bias=forget_bias,
        )

    def _init_weight(self, name: str, arr: NDArray) -> None:
        stack, init = self._stack, self._init or getattr(name, "global_init", None)
        if init is None or init is self:
            raise ValueError(f"FusedRNN needs an initializer for the weights in {name!r}")
        inputs, rest = divmod(arr.size - stack.size(0), stack.size(1) - stack.size(0))
        if arr.ndim != 1 or inputs < 1 or rest:
            raise ValueError(f"{name!r} has the shape {arr.shape}, which does not fit {self}")
        start = 0
        for piece in stack.packed(inputs):
            filled = nd.zeros(piece.shape, arr.context, arr.dtype)
            if stack.mode == "lstm" and piece.role.endswith("bias"):
                LSTMBias(self._forget_bias)._init_weight(name, filled)
            else:
                for row in range(0, piece.shape[0], stack.hidden):
                    init(InitDesc(piece.name), filled[row : row + stack.hidden])
            stop = start + math.prod(piece.shape)
            arr[start:stop], start = filled.reshape(-1), stop
