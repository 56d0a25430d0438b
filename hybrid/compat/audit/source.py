"""Following the names in Python source back to MXNet, through imports, aliases and `F`."""

import ast
import warnings
from collections import ChainMap
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TypeAlias

from hybrid.compat import paths
from hybrid.compat.left_out import FEATURES, KVSTORE, SPARSE, Feature, feature_of
from hybrid.train.ranks.lockstep import DISTRIBUTED_KVSTORES

Dotted: TypeAlias = tuple[str, ...]  # Starts with one of `_ROOTS`, or with "F".
_Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_ROOTS = ("mxnet", "hybrid")
_ABSENT = object()
# Methods are recognised by name, since nothing says what they are called on.
_METHODS = {
    path.rpartition(".")[2]: feature
    for feature in FEATURES
    for path in feature.callables.split()
    if path.count(".") == 2 and path.split(".")[1][0].isupper()
}


class Scope(ChainMap[str, Dotted | None]):
    """What each name stands for. None is for a name that hides an outer one."""


def lacking_names(source: str | bytes, scope: Scope) -> list[tuple[int, str]]:
    """(line, "name: reason") for each use of what we lack. `scope` gains the source's names."""
    with warnings.catch_warnings(action="ignore"):  # Of bad escapes, in code that is not ours.
        tree = ast.parse(source)
    found: dict[tuple[int, str], None] = {}
    # Functions come after the code around them, by which time its imports are all known.
    bodies: list[tuple[Sequence[ast.AST], Scope]] = [(tree.body, scope)]
    while bodies:
        body, names = bodies.pop()
        pending = list(reversed(body))
        while pending:
            node = pending.pop()
            found.update(dict.fromkeys(_findings(node, names)))
            if isinstance(node, _Function):
                inside = node.body if isinstance(node.body, list) else [node.body]
                bodies.append((inside, names.new_child(_parameters(node))))
            pending += reversed(_parts(node, names))
    return sorted(found)


def _parts(node: ast.AST, names: Scope) -> list[ast.AST]:
    """What to visit next, in the order in which Python would."""
    if isinstance(node, _Function):
        return [*getattr(node, "decorator_list", ()), node.args]
    if isinstance(node, ast.Attribute) and _dotted(node, names) is not None:
        return []
    if isinstance(node, ast.Assign):
        if _dotted(node.value, names) is not None:  # An alias, which `_findings` has bound.
            return [node.value, *(x for x in node.targets if not isinstance(x, ast.Name))]
        if isinstance(node.value, ast.Constant) and node.value.value is None:
            return []  # As in `except ImportError: mx = None`.
        return [node.value, *node.targets]
    if isinstance(node, ast.Try) and (imports := _chosen_imports(node)):
        return [*imports, *(node.orelse if imports is node.body else ()), *node.finalbody]
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return sorted(
            ast.iter_child_nodes(node), key=lambda x: not isinstance(x, ast.comprehension)
        )
    return list(ast.iter_child_nodes(node))


def _chosen_imports(node: ast.Try) -> list[ast.stmt] | None:
    """The side that runs, where a `try` chooses between the names of two versions of MXNet."""
    sides = [node.body, *(handler.body for handler in node.handlers)]
    if not all(_imported([statement]) for side in sides for statement in side):
        return None
    working = (side for side in sides if _ABSENT not in map(_follow, _imported(side)))
    return next(working, None)


def _imported(statements: Sequence[ast.stmt]) -> list[Dotted]:
    imports = (x for x in statements if isinstance(x, ast.Import | ast.ImportFrom))
    return [path for statement in imports for _, path in _imports(statement, Scope())]


def _parameters(function: _Function) -> dict[str, Dotted | None]:
    given = function.args
    listed = (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg)
    names = [parameter.arg for parameter in listed if parameter is not None]
    is_forward = getattr(function, "name", None) == "hybrid_forward" and len(given.args) > 1
    return {n: ("F",) if n == "F" or (is_forward and n == names[1]) else None for n in names}


def _dotted(node: ast.AST, names: Scope) -> Dotted | None:
    while isinstance(node, ast.IfExp):  # As in `F = mx.nd if eager else mx.sym`.
        node = node.body
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    start = names.get(node.id) if isinstance(node, ast.Name) else None
    return None if start is None else (*start, *reversed(attributes))


def _findings(node: ast.AST, names: Scope) -> Iterator[tuple[int, str]]:
    """What is lacking at this node alone. Binds the names that it binds."""
    used: list[tuple[int, Dotted]] = []
    match node:
        case ast.Import() | ast.ImportFrom():
            used = list(_imports(node, names))
        case ast.Assign() if (aliased := _dotted(node.value, names)) is not None:
            names.update({x.id: aliased for x in node.targets if isinstance(x, ast.Name)})
        case ast.Name(ctx=ast.Store()):
            names[node.id] = None
        case ast.FunctionDef() | ast.ClassDef() if not node.col_offset:
            names[node.name] = None
        case ast.Name() | ast.Attribute() if (path := _dotted(node, names)) is not None:
            used = [(node.lineno, path if isinstance(node.ctx, ast.Load) else path[:-1])]
        case ast.Attribute(attr=method) if method in _METHODS and any(names.values()):
            yield node.lineno, f".{method}: {_METHODS[method]}"
        case ast.Call() if any(names.values()):
            yield from _arguments(node)
    for line, path in used:
        if reason := _why_lacking(path):
            yield line, f"{'.'.join(path)}: {reason}"


def _imports(node: ast.Import | ast.ImportFrom, names: Scope) -> Iterator[tuple[int, Dotted]]:
    start: Dotted = ()
    if isinstance(node, ast.ImportFrom):
        start = ("",) if node.level else tuple((node.module or "").split("."))
    for alias in node.names:
        path = (*start, *alias.name.split("."))
        bound = path if start or alias.asname else path[:1]
        is_ours = path[0] in _ROOTS
        if is_ours and alias.name == "*":
            path, module = start, _follow(start)
            public = getattr(module, "__all__", dir(module)) if path[1:] else paths.top_level()
            names.update({name: (*path, name) for name in public if name[0] != "_"})
        else:
            names[alias.asname or bound[-1]] = bound if is_ours else None
        if is_ours:
            yield alias.lineno, path


def _arguments(call: ast.Call) -> Iterator[tuple[int, str]]:
    """Features that are asked for by a value, and not by a name."""
    given = [(keyword.arg, keyword.value) for keyword in call.keywords]
    if isinstance(call.func, ast.Attribute) and call.func.attr == "tostype":
        given += [("stype", argument) for argument in call.args]
    match call.func:
        case ast.Attribute(
            ast.Name("kv" | "kvstore") | ast.Attribute(_, "kv" | "kvstore"), "create"
        ):
            given = [("kvstore", argument) for argument in (*call.args, *dict(given).values())]
    for key, node in given:
        feature: Feature
        match key, node.value if isinstance(node, ast.Constant) else None:
            case ("stype" | "grad_stype", "csr" | "row_sparse") | ("sparse_grad", True):
                feature = SPARSE
            case "kvstore", str(kind) if "dist" in kind and kind not in DISTRIBUTED_KVSTORES:
                feature = KVSTORE
            case _:
                continue
        yield node.lineno, f"{key}={ast.unparse(node)}: {feature}"


def _follow(path: Dotted) -> object:
    """What `path` leads to, as far as modules and classes go."""
    if path[0] == "F":
        eager = _follow(("mxnet", "nd", *path[1:]))
        return _follow(("mxnet", "sym", *path[1:])) if eager is _ABSENT else eager
    if len(path) == 1 or path[1].startswith("__") or path[:2] == ("hybrid", "compat"):
        return None
    thing = paths.top_level().get(path[1], _ABSENT)
    for name in path[2:]:
        if not isinstance(thing, ModuleType | type) or feature_of(thing):
            break
        owner, thing = thing, getattr(thing, name, _ABSENT)
        if thing is _ABSENT and isinstance(owner, ModuleType):
            thing = paths.submodule(owner, name) or _ABSENT
    return thing


def _why_lacking(path: Dotted) -> str:
    thing = _follow(path)
    return "there is no such name here" if thing is _ABSENT else str(feature_of(thing) or "")
