"""The table of operators. One registration gives `nd.X`, `sym.X`, methods and a name in JSON."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, get_args

from hybrid.core.dispatch import apply
from hybrid.core.dtypes import DType
from hybrid.core.errors import OperandError, user_line
from hybrid.core.primitives import Reshape
from hybrid.core.state import state
from hybrid.core.value import Shape, Value
from hybrid.ops.attributes import Reader, reader_for

Attributes: TypeAlias = dict[str, Any]
Results: TypeAlias = tuple[list[Value], dict[int, Value]]
Executor: TypeAlias = Callable[[Sequence[Value | None], Attributes], Results | None]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class State:
    """An input that an operator may update, such as a running mean. It gets no gradient."""

    value: Value
    updated: Value | None = None


@dataclass(frozen=True)
class Signature:
    inputs: tuple[str, ...]
    required: frozenset[str]  # Inputs and attributes with no default.
    states: frozenset[str]
    variadic: bool
    readers: dict[str, Reader]
    defaults: Attributes
    none_means_default: frozenset[str] = frozenset()  # Not so in `axis: int | None = -1`.


@dataclass(eq=False)
class Operator:
    """An MXNet operator: a typed function over primitives.

    Parameters annotated `Value` or `State` are its inputs, in MXNet's order, and `*data: Value`
    takes any number. The rest are attributes. Callers may give those by position, as in MXNet.
    The rules get every attribute, defaults included, as keyword arguments.
    """

    function: Callable[..., Value | Sequence[Value]]
    name: str  # In symbol JSON. `_contrib_x` is `contrib.x`, and other `_x` are `_internal._x`.
    aliases: Sequence[str] = ()
    methods: Sequence[str] = ()  # Of NDArray and Symbol.
    # (shape of the first input, **attributes) -> the shapes of its weights, by input name
    weights: Callable[..., Mapping[str, Shape]] | None = None
    # Weights that may have other shapes than that rule gives. The operator checks them itself.
    flexible: Sequence[str] = ()
    # (**attributes) -> the optional inputs that are in use. A symbol makes variables for them.
    uses: Callable[..., Sequence[str]] | None = None
    # (**attributes) -> the number of outputs, or their names
    outputs: Callable[..., int | Sequence[str]] | None = None
    # (the type of its inputs, **attributes) -> that of each output, where it may be another
    types: Callable[..., Sequence[DType]] | None = None
    # Attributes that tuned MXNet's own libraries, and cannot change a result.
    hints: Sequence[str] = ()
    # The `__init__` of variables that a symbol makes, by input name: "zero", "one".
    initial: Mapping[str, str] = field(default_factory=dict)
    # (a call's keywords) -> the operator to run in its place, if they decide what inputs it has
    specialize: Callable[[Mapping[str, Any]], "Operator"] | None = None
    # A quicker way to run it eagerly, which the compiler adds. It gives None to decline.
    executor: Executor | None = None

    @cached_property
    def signature(self) -> Signature:
        parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        inputs = [p for p in parameters if p.annotation in (Value, Value | None, State)]
        attributes = [p for p in parameters if p not in inputs]
        return Signature(
            inputs=tuple(p.name for p in inputs),
            required=frozenset(p.name for p in parameters if p.default is p.empty),
            states=frozenset(p.name for p in inputs if p.annotation is State),
            variadic=any(p.kind is p.VAR_POSITIONAL for p in inputs),
            readers={p.name: reader_for(p.annotation) for p in attributes},
            defaults={p.name: p.default for p in attributes if p.default is not p.empty},
            none_means_default=frozenset(
                p.name
                for p in attributes
                if p.default is None
                or (p.default is not p.empty and type(None) not in get_args(p.annotation))
            ),
        )

    def error(self, reason: object, inputs: Sequence[Any] = ()) -> OperandError:
        described = ", ".join(f"{x.dtype}{x.shape}" for x in inputs if x is not None)
        given = f"\n  inputs: {described}" if described else ""
        return OperandError(f"{self.name}: {reason}{given}\n  at {user_line()}")

    def bind(self, args: Sequence[Any], kwargs: Attributes) -> tuple[list[Any], Attributes]:
        """Sort a call's arguments into inputs (None where absent) and checked attributes."""
        signature = self.signature
        if signature.variadic:
            inputs = list(args)
            for key in ("data", *self.initial, *(f"arg{i}" for i in range(len(kwargs)))):
                if key in kwargs:
                    inputs.append(kwargs.pop(key))
            if not inputs:
                raise self.error("needs at least one input")
            return inputs, self.read_attributes(kwargs)
        names = (*signature.inputs, *signature.readers)
        if len(args) > len(names):
            raise self.error(f"takes at most {len(names)} arguments, got {len(args)}")
        for name, arg in zip(names, args, strict=False):
            if name in kwargs:
                raise self.error(f"got {name} twice")
            kwargs[name] = arg
        return [kwargs.pop(name, None) for name in signature.inputs], self.read_attributes(kwargs)

    def read_attributes(self, given: Mapping[str, Any]) -> Attributes:
        """The given attributes as typed values. Defaults are left out, as in MXNet's JSON."""
        signature, attributes = self.signature, {}
        for name, value in given.items():
            if name in self.hints or (value is None and name in signature.none_means_default):
                continue
            if not signature.readers:  # MXNet lets these take any keyword, and code gives some.
                warnings.warn(f"{self.name} ignores {name!r} (at {user_line()})", stacklevel=1)
                continue
            if name not in signature.readers:
                known = ", ".join((*signature.inputs, *signature.readers))
                raise self.error(f"has no argument {name!r}; it takes {known}")
            try:
                attributes[name] = signature.readers[name](value)
            except ValueError as expected:
                raise self.error(f"{name} must be {expected}, got {value!r:.200}") from None
        for name in signature.readers:
            if name in signature.required and name not in attributes:
                raise self.error(f"needs the argument {name}")
        return attributes

    def input_names(self, attributes: Attributes) -> list[str]:
        """The inputs that a call with these attributes has; if it takes any number, the first."""
        signature = self.signature
        used = self.uses(**signature.defaults | attributes) if self.uses else ()
        if signature.variadic:
            return [*signature.inputs, *used]
        return [name for name in signature.inputs if name in signature.required or name in used]

    def output_names(self, attributes: Attributes) -> Sequence[str]:
        outputs = self.outputs(**self.signature.defaults | attributes) if self.outputs else 1
        if not isinstance(outputs, int):
            return outputs
        return ["output"] if outputs == 1 else [f"output{i}" for i in range(outputs)]

    def weight_shapes(self, data: Shape, attributes: Attributes) -> Mapping[str, Shape]:
        return self.weights(data, **self.signature.defaults | attributes) if self.weights else {}

    def run(self, inputs: Sequence[Value | None], attributes: Attributes) -> Results:
        """The outputs, and the new value of each input that was updated, by position."""
        executor = self.executor if state.recorder is None else None
        if executor is not None and (results := executor(inputs, attributes)):
            return results
        signature = self.signature
        arguments: list[Any] = list(inputs)
        try:
            if not signature.variadic:
                self._check_inputs(inputs, attributes)
                for i, name in enumerate(signature.inputs):
                    if name in signature.states:
                        arguments[i] = State(arguments[i])
            result = self.function(*arguments, **attributes)
        except OperandError as reason:
            raise self.error(reason, inputs) from None
        updates = {
            i: argument.updated
            for i, argument in enumerate(arguments)
            if isinstance(argument, State) and argument.updated is not None
        }
        outputs = [result] if isinstance(result, Value) else result
        return [_apart_from(inputs, output) for output in outputs], updates

    def _check_inputs(self, inputs: Sequence[Value | None], attributes: Attributes) -> None:
        named = dict(zip(self.signature.inputs, inputs, strict=True))
        expected = self.input_names(attributes)
        for name, value in named.items():
            if (value is None) == (name in expected):
                verb = "needs" if value is None else "with these arguments does not take"
                raise OperandError(f"{verb} the input {name}")
        if self.weights is None or (data := inputs[0]) is None:
            return
        for name, shape in self.weight_shapes(data.shape, attributes).items():
            value = named[name]
            if value is not None and value.shape != shape and name not in self.flexible:
                raise OperandError(
                    f"data of shape {data.shape} needs a {name} of shape {shape}, "
                    f"but it has shape {value.shape}"
                )


def _apart_from(inputs: Sequence[Value | None], output: Value) -> Value:
    """An operator with nothing to do returns its input, but not at its place on the tape."""
    if (output.origin is None and output.node is None) or output not in inputs:
        return output
    return apply(Reshape(output.shape), output)


OPERATORS: dict[str, Operator] = {}
FRONTENDS: dict[str, Callable[..., Any]] = {}


def find_operator(name: str, given: Mapping[str, Any]) -> Operator:
    """The operator for a call, or a node of a file, with these keywords."""
    operator = OPERATORS[name]
    return operator if operator.specialize is None else operator.specialize(given)


def operator(name: str, *aliases: str, **options: Any) -> Callable[[Function], Function]:
    """Register an operator. `options` are fields of `Operator`."""

    def register(function: Function) -> Function:
        entry = Operator(function, name, aliases, **options)
        OPERATORS.update(dict.fromkeys((name, *aliases), entry))
        return function

    return register


# `call(operator name, *args, **kwargs)` is `nd`'s or `sym`'s way to run an operator.
Call: TypeAlias = Callable[..., Any]


def frontend(*paths: str) -> Callable[[Function], Function]:
    """Register a function of `nd` and `sym` that only chooses and calls operators.

    It gets a `Call` before the user's arguments. A path may be dotted: "random.uniform".
    """

    def register(function: Function) -> Function:
        FRONTENDS.update(dict.fromkeys(paths, function))
        return function

    return register
