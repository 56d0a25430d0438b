"""Darknet's layers. Each reads its section, and works out its shape at the cfg's image size."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hybrid.gluon import nn
from model_zoo.darknet.cfg import Section

_EPSILON = 1e-6  # OpenCV's. Darknet's forks and back ends use 1e-6 or 1e-5.
_ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "elu": lambda F, x: F.LeakyReLU(x, act_type="elu", slope=1.0),
    "gelu": lambda F, x: 0.5 * x * (1 + F.tanh(0.797885 * x + 0.035677 * x * x * x)),
    "hardtan": lambda F, x: F.clip(x, -1, 1),
    "leaky": lambda F, x: F.LeakyReLU(x, slope=0.1),
    "linear": lambda F, x: x,
    "loggy": lambda F, x: 2 * F.sigmoid(x) - 1,
    "logistic": lambda F, x: F.sigmoid(x),
    "mish": lambda F, x: x * F.tanh(F.Activation(x, act_type="softrelu")),
    "ramp": lambda F, x: F.relu(x) + 0.1 * x,
    "relie": lambda F, x: F.LeakyReLU(x, slope=0.01),
    "relu": lambda F, x: F.relu(x),
    "relu6": lambda F, x: F.clip(x, 0, 6),
    "selu": lambda F, x: F.LeakyReLU(x, act_type="selu"),
    "swish": lambda F, x: x * F.sigmoid(x),
    "tanh": lambda F, x: F.tanh(x),
}


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    def __str__(self) -> str:
        return "x".join(map(str, self))


class Layer(nn.HybridBlock):
    """`earlier` holds the shape of the image, and then of each layer before this one."""

    def __init__(self, section: Section, earlier: Sequence[Shape]) -> None:
        super().__init__()
        section.refuse("dontload dontloadscales")
        self.sources = [len(earlier) - 1]  # Its inputs, as places in `earlier`.
        self.shape = earlier[-1]


def _activation(section: Section, default: str) -> str:
    name = section.text("activation", default)
    if name not in _ACTIVATIONS:
        known = ", ".join(_ACTIVATIONS)
        section.fail(f"activation={name} is not supported; these are: {known}", "activation")
    return name


def _sources(section: Section, key: str, earlier: Sequence[Shape]) -> list[int]:
    """A cfg numbers the layers from 0, or backwards from the one it describes."""
    count, numbers = len(earlier) - 1, section.numbers(key, int)
    for number in numbers:
        if not -count <= number < count:
            section.fail(f"refers to layer {number}, but {count} layers come before it", key)
    return [number % count + 1 for number in numbers]


def _check_sizes(section: Section, key: str, shapes: Sequence[Shape]) -> None:
    if len({shape[1:] for shape in shapes}) > 1:
        section.fail(f"joins maps of different sizes: {', '.join(map(str, shapes))}", key)


def _cropped(maps: Sequence[Any]) -> list[Any]:
    """An odd side that was halved and doubled again has one row or column too many."""
    size = tuple(min(x.shape[axis] for x in maps) for axis in (2, 3))
    return [x if x.shape[2:] == size else x[:, :, : size[0], : size[1]] for x in maps]


def _strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1)
    return section.integer("stride_y", stride), section.integer("stride_x", stride)


def _slid(section: Section, shape: Shape, window: int, padding: int) -> tuple[int, int]:
    """The output's size, where `padding` is that of both sides together."""
    height, width = (
        (side + padding - window) // stride + 1
        for side, stride in zip(shape[1:], _strides(section), strict=True)
    )
    if min(height, width) < 1:
        section.fail(f"has a window of {window}, which is larger than its input of {shape}")
    return height, width


class Convolutional(Layer):
    def __init__(self, section: Section, earlier: Sequence[Shape]) -> None:
        super().__init__(section, earlier)
        section.refuse("antialiasing binary bin_output xnor flipped coordconv cbn")
        section.refuse("sway rotate stretch stretch_sway")
        section.refuse("share_index", unless="")
        inputs, filters = self.shape.channels, section.integer("filters", 1)
        size, groups = section.integer("size", 1), section.integer("groups", 1)
        if inputs % groups or filters % groups:
            section.fail(
                f"groups={groups} must divide {inputs} inputs and {filters} filters", "groups"
            )
        dilation = section.integer("dilation", 1) if size > 1 else 1
        padding = dilation * (
            size // 2 if section.flag("pad") else section.integer("padding", 0, 0)
        )
        normalized = section.flag("batch_normalize")
        self.activation = _activation(section, "logistic")
        with self.name_scope():
            self.conv = nn.Conv2D(
                filters,
                size,
                _strides(section),
                padding,
                dilation,
                groups,
                use_bias=not normalized,
                in_channels=inputs,
            )
            self.norm = nn.BatchNorm(epsilon=_EPSILON, in_channels=filters) if normalized else None
        window = dilation * (size - 1) + 1
        self.shape = Shape(filters, *_slid(section, self.shape, window, 2 * padding))

    def stored_parameters(self) -> list[Any]:
        """In the order of a `.weights` file."""
        if (norm := self.norm) is None:
            return [self.conv.bias, self.conv.weight]
        return [norm.beta, norm.gamma, norm.running_mean, norm.running_var, self.conv.weight]

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = self.conv(x)
        return _ACTIVATIONS[self.activation](F, x if self.norm is None else self.norm(x))


class MaxPool(Layer):
    """`padding` counts both sides. If it is odd, the bottom and the right get one more."""

    def __init__(self, section: Section, earlier: Sequence[Shape]) -> None:
        super().__init__(section, earlier)
        section.refuse("antialiasing maxpool_depth")
        size = section.integer("size", section.integer("stride", 1))
        padding = section.integer("padding", size - 1, least=0)
        if padding > 2 * (size - 1):
            section.fail(f"padding={padding} puts windows of {size} outside the image", "padding")
        self.uneven = padding % 2 == 1
        self.pool = nn.MaxPool2D(size, _strides(section), padding // 2)
        self.shape = Shape(self.shape.channels, *_slid(section, self.shape, size, padding))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if self.uneven:  # A copy of the edge changes no maximum.
            x = F.pad(x, mode="edge", pad_width=(0, 0, 0, 0, 0, 1, 0, 1))
        return self.pool(x)


class AvgPool(Layer):
    def __init__(self, section: Section, earlier: Sequence[Shape]) -> None:
        super().__init__(section, earlier)
        self.shape = Shape(self.shape.channels, 1, 1)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.mean(x, axis=(2, 3), keepdims=True)


class Route(Layer):
    """Joins the channels of earlier layers, or part `group_id` of `groups` of each."""

    def __init__(self, section: Section, earlier: Sequence[Shape]) -> None:
        super().__init__(section, earlier)
        self.sources = _sources(section, "layers", earlier)
        shapes = [earlier[source] for source in self.sources]
        _check_sizes(section, "layers", shapes)
        groups, part = section.integer("groups", 1), section.integer("group_id", 0, least=0)
        channels = [shape.channels for shape in shapes]
        if part >= groups or any(count % groups for count in channels):
            section.fail(f"cannot take part {part} of {groups} from {channels} channels", "groups")
        self.groups, self.part = groups, part
        self.shape = shapes[0]._replace(channels=sum(channels) // groups)

    def hybrid_forward(self, F: Any, *maps: Any) -> Any:
        parts = _cropped(maps)
        if self.groups > 1:
            parts = [F.split(x, self.groups, axis=1)[self.part] for x in parts]
        return F.concat(*parts, dim=1) if len(parts) > 1 else parts[0]


class Shortcut(Layer):
    """Adds earlier layers to the last one, over the channels that both have."""

    def __init__(self, section: Section, earlier: Sequence[Shape]) -> None:
        super().__init__(section, earlier)
        section.refuse("weights_type", unless="none")
        section.refuse("alpha beta", unless="1")
        self.sources += _sources(section, "from", earlier)
        _check_sizes(section, "from", [earlier[source] for source in self.sources])
        self.activation = _activation(section, "linear")

    def hybrid_forward(self, F: Any, *maps: Any) -> Any:
        total, *others = _cropped(maps)
        for x in others:
            shared = min(x.shape[1], self.shape.channels)
            if shared < x.shape[1]:
                x = x[:, :shared]
            elif shared < self.shape.channels:
                x = F.concat(x, F.zeros_like(total[:, shared:]), dim=1)
            total = total + x
        return _ACTIVATIONS[self.activation](F, total)


class Upsample(Layer):
    def __init__(self, section: Section, earlier: Sequence[Shape]) -> None:
        super().__init__(section, earlier)
        self.stride, self.scale = section.integer("stride", 2), section.real("scale", 1.0)
        channels, height, width = self.shape
        self.shape = Shape(channels, height * self.stride, width * self.stride)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = x if self.scale == 1 else x * self.scale
        return F.UpSampling(x, scale=self.stride, sample_type="nearest")


class Dropout(Layer):
    def __init__(self, section: Section, earlier: Sequence[Shape]) -> None:
        super().__init__(section, earlier)
        self.probability = section.real("probability", 0.2)
        if not 0 <= self.probability < 1:
            section.fail(f"needs a probability below 1, not {self.probability}", "probability")

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self.probability)


class Reorg(Layer):
    """Moves pixels into channels, in the scrambled order with which YOLOv2 was trained."""

    def __init__(self, section: Section, earlier: Sequence[Shape]) -> None:
        super().__init__(section, earlier)
        section.refuse("reverse flatten extra")
        self.stride = stride = section.integer("stride", 1)
        channels, height, width = self.shape
        if channels % stride**2 or height % stride or width % stride:
            section.fail(f"stride={stride} does not divide its input of {self.shape}", "stride")
        self.shape = Shape(channels * stride**2, height // stride, width // stride)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        stride = self.stride
        below, beside = (-side % stride for side in x.shape[2:])
        if below or beside:
            x = F.pad(x, mode="edge", pad_width=(0, 0, 0, 0, 0, below, 0, beside))
        height, width = x.shape[2:]
        x = x.reshape((0, -1, height, stride, width, stride)).transpose((0, 3, 5, 1, 2, 4))
        return x.reshape((0, -1, height // stride, width // stride))
