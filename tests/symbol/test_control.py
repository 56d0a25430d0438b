"""foreach, while_loop and cond, on arrays, in traces, on symbols and through JSON."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import autograd, nd, nn, sym


def running_products(F, data, first, weight):
    outputs, (last,) = F.contrib.foreach(
        lambda x, states: (x * states[0] * (weight + 1), [x * states[0]]), data, [first]
    )
    return outputs, last


def doubling(F, start, limit):
    outputs, (_, count) = F.contrib.while_loop(
        lambda x, count: x < limit,
        lambda x, count: (x + start, [x * 2, count + 1]),
        [start, F.zeros_like(start)],
        max_iterations=4,
    )
    return outputs, count


def branch(F, x, y):
    return [F.contrib.cond(x > y, lambda: x * 10, lambda: x + y)]


def eagerly(function, *arrays):
    return function(nd, *arrays)


def through_json(function, *arrays):
    inputs = [sym.var(f"x{i}") for i in range(len(arrays))]
    graph = sym.load_json(sym.Group(list(function(sym, *inputs))).tojson())
    outputs = mx.gluon.SymbolBlock(graph, inputs)(*arrays)
    return outputs if isinstance(outputs, list | tuple) else [outputs]


def hybridized(function, *arrays):
    block = nn.HybridLambda(function)
    block.hybridize()
    return block(*arrays)


@pytest.mark.parametrize("run", [eagerly, through_json, hybridized])
def test_foreach(run, rng):
    given = rng.uniform(1, 2, (4, 3))
    data = nd.array(given)
    data.attach_grad()
    with autograd.record():
        outputs, last = run(running_products, data, nd.ones(3), nd.full(3, 2))
    last.backward()
    assert_allclose(outputs.asnumpy(), 3 * np.cumprod(given, 0), rtol=1e-6)
    assert_allclose(data.grad.asnumpy(), given.prod(0) / given, rtol=1e-6)


@pytest.mark.parametrize("run", [eagerly, through_json])
@pytest.mark.parametrize(("limit", "expected"), [(4, [2, 3, 0, 0]), (99, [2, 3, 5, 9])])
def test_while_loop_pads_with_zeros_and_stops_at_its_limit(run, limit, expected):
    outputs, count = run(doubling, nd.ones(1), nd.array([limit]))
    assert_array_equal(outputs.asnumpy()[:, 0], expected)
    assert count.asscalar() == np.count_nonzero(expected)


@pytest.mark.parametrize("run", [eagerly, through_json])
@pytest.mark.parametrize(("x", "expected"), [(3, 30), (1, 3)])
def test_cond(run, x, expected):
    assert run(branch, nd.array([x]), nd.array([2]))[0].asscalar() == expected


def test_a_branch_on_data_runs_eagerly_and_says_so(monkeypatch):
    monkeypatch.delenv("HYBRID_STRICT")
    block = nn.HybridLambda(branch)
    block.hybridize()
    with pytest.warns(mx.NotCompiledWarning, match="test_control.py"):
        results = [block(nd.array([x]), nd.array([2]))[0].asscalar() for x in (3, 1)]
    assert results == [30, 3]


def test_a_loop_with_a_constant_count_is_compiled():
    def cube(F, x):
        _, (_, power) = F.contrib.while_loop(
            lambda i, y: i < 2, lambda i, y: (None, [i + 1, y * x]), [F.zeros(1), x], 5
        )
        return power

    assert hybridized(cube, nd.array([2, 3])).asnumpy().tolist() == [8, 27]


def test_loops_nest_as_symbols():
    def total(F, x, start):
        def add_row(row, so_far):
            return [], F.contrib.foreach(lambda item, s: ([], s + item), row, so_far)[1]

        return [F.contrib.foreach(add_row, x, start)[1]]

    assert through_json(total, nd.arange(6).reshape(2, 3), nd.ones(1))[0].asscalar() == 16


def test_data_of_different_lengths_is_refused():
    with pytest.raises(mx.MXNetError, match=r"foreach: .*\(2,\), \(3,\)"):
        nd.contrib.foreach(lambda x, s: (x, s), [nd.ones(2), nd.ones(3)], [])


def test_a_block_called_on_a_symbol_is_saved_with_its_branch(tmp_path):
    class Gate(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm(in_channels=1, epsilon=3, beta_initializer="ones")

        def hybrid_forward(self, F, x):
            y = self.norm(x)
            return F.contrib.cond(F.sum(x) > 0, lambda: y, lambda: -x)

    net, path = Gate(), str(tmp_path / "gate")
    net.initialize()
    weights = {name: parameter.data() for name, parameter in net.collect_params().items()}
    mx.model.save_checkpoint(path, 0, net(sym.var("data")), weights, {})
    loaded = mx.gluon.SymbolBlock.imports(f"{path}-symbol.json", "data", f"{path}-0000.params")
    assert [loaded(nd.array([[x]])).asscalar() for x in (8, -2)] == [5, 2]


@pytest.mark.filterwarnings("ignore::hybrid.NotCompiledWarning")
@pytest.mark.parametrize(
    ("function", "first", "second", "expected"),
    [
        (branch, [[3], [2]], [[1], [2]], [3]),
        (doubling, [[1], [4]], [[1], [99]], [2, 3, 5, 9]),
        (running_products, [[[2], [3]], [1], [0]], [[[2], [3], [4]], [1], [0]], [2, 6, 24]),
    ],
)
def test_export_keeps_control_flow(tmp_path, monkeypatch, function, first, second, expected):
    monkeypatch.delenv("HYBRID_STRICT")
    block = nn.HybridLambda(function)
    block.hybridize()
    block(*map(nd.array, first))
    graph, _ = block.export(tmp_path / "net")
    outputs = sym.load(graph).eval(**{f"data{i}": nd.array(x) for i, x in enumerate(second)})
    assert outputs[0].asnumpy().ravel().tolist() == expected
