"""Inception v3 (Szegedy et al., 2015), for images of 299x299."""

from collections.abc import Callable
from typing import Any, TypeAlias

from hybrid import nn
from hybrid.compat.gluon.model_zoo.model_store import Root
from hybrid.compat.gluon.model_zoo.vision._parts import (
    Classifier,
    Contexts,
    branches,
    chain,
    finish,
    relu,
)

__all__ = ["Inception3", "inception_v3"]

_Pair: TypeAlias = int | tuple[int, int]
_ROW, _COLUMN = (1, 7), (7, 1)


def _unit(channels: int, size: _Pair = 1, strides: int = 1, padding: _Pair = 0) -> nn.Block:
    convolution = nn.Conv2D(channels, size, strides, padding, use_bias=False)
    return chain(convolution, nn.BatchNorm(epsilon=1e-3), relu())


def _same(channels: int, size: _Pair) -> nn.Block:
    height, width = (size, size) if isinstance(size, int) else size
    return _unit(channels, size, padding=(height // 2, width // 2))


def _averaged(channels: int) -> nn.Block:
    return chain(nn.AvgPool2D(3, 1, 1), _unit(channels))


def _small_kernels(pooled: int) -> list[nn.Block]:
    return [
        chain(_unit(64)),
        chain(_unit(48), _same(64, 5)),
        chain(_unit(64), _same(96, 3), _same(96, 3)),
        _averaged(pooled),
    ]


def _first_reduction() -> list[nn.Block]:
    return [
        chain(_unit(384, 3, 2)),
        chain(_unit(64), _same(96, 3), _unit(96, 3, 2)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _long_kernels(width: int) -> list[nn.Block]:
    return [
        chain(_unit(192)),
        chain(_unit(width), _same(width, _ROW), _same(192, _COLUMN)),
        chain(_unit(width), *(_same(width, s) for s in (_COLUMN, _ROW, _COLUMN)), _same(192, _ROW)),
        _averaged(192),
    ]


def _second_reduction() -> list[nn.Block]:
    return [
        chain(_unit(192), _unit(320, 3, 2)),
        chain(_unit(192), _same(192, _ROW), _same(192, _COLUMN), _unit(192, 3, 2)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _forked() -> list[nn.Block]:
    def fork(*trunk: nn.Block) -> nn.Block:
        return chain(chain(*trunk), branches(chain(_same(384, (1, 3))), chain(_same(384, (3, 1)))))

    return [chain(_unit(320)), fork(_unit(384)), fork(_unit(448), _same(384, 3)), _averaged(192)]


_MODULES: dict[str, Callable[[], list[nn.Block]]] = {
    "A1_": lambda: _small_kernels(32),
    "A2_": lambda: _small_kernels(64),
    "A3_": lambda: _small_kernels(64),
    "B_": _first_reduction,
    "C1_": lambda: _long_kernels(128),
    "C2_": lambda: _long_kernels(160),
    "C3_": lambda: _long_kernels(160),
    "C4_": lambda: _long_kernels(192),
    "D_": _second_reduction,
    "E1_": _forked,
    "E2_": _forked,
}


def make_aux(classes: int) -> nn.HybridSequential:
    """The paper's auxiliary classifier, for the 17x17 maps."""
    return chain(nn.AvgPool2D(5, 3), _unit(128), _unit(768, 5), nn.Flatten(), nn.Dense(classes))


class Inception3(Classifier):
    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(_unit(32, 3, 2), _unit(32, 3), _same(64, 3), nn.MaxPool2D(3, 2))
            self.features.add(_unit(80), _unit(192, 3), nn.MaxPool2D(3, 2))
            for prefix, make_branches in _MODULES.items():
                module = branches(prefix=prefix)
                with module.name_scope():
                    module.add(*make_branches())
                self.features.add(module)
            self.features.add(nn.AvgPool2D(8), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def inception_v3(
    pretrained: bool = False, ctx: Contexts = None, root: Root = None, **kwargs: Any
) -> Inception3:
    return finish(Inception3(**kwargs), "inceptionv3", pretrained, ctx, root)
