import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import autograd, gluon, nd, nn
from hybrid.nn import NameScope, ParameterSharing


def parameter(name="w", **options):
    return gluon.ParameterDict().get(name, **{"shape": (2,)} | options)


def under(path, **options):
    with NameScope(path):
        return parameter(**options)


def tower(**options):
    net = nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Dense(4, "tanh", **options), nn.Dense(2))
    return net


class Twins(nn.HybridBlock):
    def __init__(self, order="ab", **kwargs):
        super().__init__(**kwargs)
        with self.name_scope(), ParameterSharing({"b": "a"}):
            for name in order:
                with NameScope(name):
                    setattr(self, name, tower())

    def hybrid_forward(self, F, x, y):
        return self.a(x), self.b(y)


def test_scopes_nest_and_count_afresh():
    with NameScope("outer"):
        first, second = nn.Dense(1), nn.Dense(1)
        with NameScope("a"):
            inner, named, net = nn.Dense(1), nn.Dense(1, prefix="fc_"), tower()
        third = nn.Dense(1)
    assert [x.name for x in (first, second, third)] == [f"outer/dense{i}" for i in range(3)]
    assert inner.weight.name == "outer/a/dense0/weight"
    assert named.bias.name == "outer/a/fc/bias"
    assert net[1].weight.name == "outer/a/hybridsequential0/dense1/weight"
    assert "/" not in nn.Dense(1).weight.name


def test_mappings_are_relative_and_nest():
    with NameScope("g"), ParameterSharing({"model_b": "model_a"}):
        own = under("model_a")
        with NameScope("model_b"), ParameterSharing({"inner": ""}):
            direct, inner, twice = parameter(), under("inner"), under("inner/inner")
        other = under("model_bb")
    assert own is direct is inner is twice
    assert (own.name, other.name) == ("g/model_a/w", "g/model_bb/w")


def test_a_mapping_of_the_target_holds_for_its_users_after_it_has_ended():
    with ParameterSharing({"b": "a"}):
        with NameScope("a"), ParameterSharing({"inner": ""}):
            own, _ = parameter(), under("inner")
        assert under("b/inner") is own


def test_paths_layers_and_single_parameters_can_be_mapped():
    mapping = {"g/b": "a", "g/dense1": "g/dense0", "g/head/weight": "g/dense0/weight"}
    with ParameterSharing(mapping):
        own = under("a")
        with NameScope("g"):
            user, layers = under("b"), [nn.Dense(3), nn.Dense(3), nn.Dense(3, prefix="head_")]
    assert user is own
    assert layers[0].weight is layers[1].weight is layers[2].weight
    assert layers[0].bias is layers[1].bias is not layers[2].bias


def test_a_blocks_own_parameters_follow_the_scopes_in_its_constructor():
    block = nn.Block(prefix="net_")
    with block.name_scope(), ParameterSharing({"b": "a"}):
        with NameScope("a"):
            first = block.params.get("w", shape=(1,))
        with NameScope("b"):
            second = block.params.get("w", shape=(1,))
    assert first is second
    assert list(block.collect_params()) == ["net_a/w"]
    assert block.collect_params()["net_b/w"] is first


@given(st.permutations(range(6)), st.lists(st.integers(0, 99), min_size=5, max_size=5))
def test_a_forest_of_mappings_leads_each_scope_to_its_root(order, draws):
    parents = {i + 1: draw % (i + 1) for i, draw in enumerate(draws) if draw % 3}
    with NameScope("forest"), ParameterSharing({f"s{a}": f"s{b}" for a, b in parents.items()}):
        made = {i: under(f"s{i}") for i in order}
    for i, found in made.items():
        root = i
        while root in parents:
            root = parents[root]
        assert found is made[root]
        assert found.name == f"forest/s{root}/w"
    made.clear()


def test_the_target_may_have_been_built_before_the_mapping():
    own = under("before")
    for user in ("b", "c"):
        with ParameterSharing({user: "before"}):
            assert under(user) is own


@pytest.mark.parametrize("orders", [("ab", "ab"), ("ba", "ba"), ("ab", "ba")])
def test_a_second_network_with_the_same_names_has_its_own_parameters(orders):
    first, second = (Twins(order, prefix="twins_") for order in orders)
    assert second.a[0].weight is second.b[0].weight is not first.a[0].weight


def test_params_shares_a_whole_network_that_has_scopes():
    first = Twins()
    second = Twins(params=first.collect_params())
    assert list(second.collect_params().values()) == list(first.collect_params().values())


def test_scopes_belong_to_their_thread():
    names = []
    with NameScope("main"):
        thread = threading.Thread(target=lambda: names.append(parameter().name))
        thread.start()
        thread.join()
    assert names == ["w"]


def test_a_shared_parameter_is_initialized_once_and_updated_once(ctx, hybridize, rng):
    filled = []

    class Counting(mx.init.Xavier):
        def _init_weight(self, name, array):
            filled.append(str(name))
            super()._init_weight(name, array)

    net = Twins()
    net.initialize(Counting(), ctx)
    net.hybridize(hybridize)
    inputs = rng.normal(size=(2, 5, 3))
    with autograd.record():
        a, b = net(*(nd.array(x, ctx) for x in inputs))
        loss = a.sum() + b.sum()
    loss.backward()
    inner, outer = (layer.weight.data().asnumpy() for layer in net.a)
    gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5}).step(1)

    assert len(filled) == len(set(filled)) == 2
    summed = np.tanh(inputs @ inner.T).sum((0, 1))
    assert_allclose(net.b[1].weight.data().asnumpy(), outer - 0.5 * summed, atol=1e-5)


@pytest.mark.parametrize("suffix", ["params", "safetensors"])
def test_a_shared_parameter_is_saved_once(tmp_path, suffix):
    net, other, x = Twins(), Twins("ba"), nd.ones((1, 3))
    net.initialize()
    expected = net(x, 2 * x)[1].asnumpy()
    net.save_parameters(tmp_path / f"net.{suffix}")
    other.load_parameters(tmp_path / f"net.{suffix}")
    assert_array_equal(other(x, 2 * x)[1].asnumpy(), expected)
    if suffix == "params":
        assert list(nd.load(tmp_path / "net.params")) == [
            f"a.{i}.{role}" for i in range(2) for role in ("weight", "bias")
        ]


def test_outputs_keep_their_own_names_through_an_export(tmp_path):
    net, x = Twins(prefix="net_"), nd.ones((1, 3))
    net.initialize()
    net.hybridize()
    expected = net(x, 2 * x)[1].asnumpy()
    graph, weights = net.export(tmp_path / "net")
    assert mx.sym.load(graph).list_outputs() == [
        f"net_{scope}/hybridsequential0/dense1/fwd_output" for scope in "ab"
    ]
    assert len(nd.load(weights)) == 4
    with NameScope("imported"):
        loaded = gluon.SymbolBlock.imports(graph, ["data0", "data1"], weights)
    assert_allclose(loaded(x, 2 * x)[1].asnumpy(), expected, atol=1e-6)


def test_selecting_by_a_users_scope_finds_what_it_shares():
    net = Twins(prefix="net_")
    assert list(net.collect_params("net_b/.*bias").values()) == [x.bias for x in net.a]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"shape": (2, 3)}, {"shape": (2, 4)}, r"shape \(2, 4\).*shape \(2, 3\)"),
        ({"optimizer": "adam"}, {"optimizer": "sgd"}, "'sgd'.*'adam'"),
        ({"optimizer": "none"}, {}, "the Trainer's optimizer.*no optimizer"),
        ({}, {"optimizer": "none"}, "no optimizer.*the Trainer's optimizer"),
        (
            {"optimizer": mx.optimizer.SGD(learning_rate=0.5)},
            {"optimizer": mx.optimizer.SGD(learning_rate=0.25)},
            r"SGD.*0\.25.*SGD.*0\.5",
        ),
        ({}, {"dtype": "float64"}, "float64.*float32"),
    ],
)
def test_a_contradiction_names_both_users(first, second, message):
    with pytest.raises(mx.MXNetError, match=f"'b/w'.*'a/w'.*{message}"):  # noqa: SIM117
        with ParameterSharing({"b": "a"}):
            under("a", **first), under("b", **second)
    assert parameter().name == "w"


def test_equal_optimizers_agree_and_an_assignment_cannot_split_them():
    def adam():
        return mx.optimizer.Adam(lr_scheduler=mx.lr_scheduler.FactorScheduler(3, base_lr=0.001))

    with ParameterSharing({"b": "a"}):
        first, second = under("a", optimizer=adam()), under("b", optimizer=adam())
    assert first is second
    with pytest.raises(mx.MXNetError, match=r"'a/w' and 'b/w'.*Adam.*'sgd'"):
        second.optimizer = "sgd"


def test_shapes_that_clash_only_in_the_forward_pass_name_both_users(hybridize):
    net = Twins(prefix="net_")
    net.initialize()
    net.hybridize(hybridize)
    with pytest.raises(mx.MXNetError, match=r"(?s)\(4, 5\).*'net_a/.*weight', 'net_b/.*weight'"):
        net(nd.ones((1, 3)), nd.ones((1, 5)))


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"typo": "a"}, "matches nothing.*'typo'.*'a/w', 'b/w'"),
        ({"b": "typo"}, "matches nothing.*'typo'"),
        ({"a": "b", "b": "a"}, "cycle: 'a' -> 'b' -> 'a'"),
        ({"a": "a"}, "cycle"),
        ({"a": "a/deeper"}, "cycle"),
        ({"b/w": "b"}, "no name"),
        ({"": "a"}, "must be a name"),
        ({"b": "a//x"}, "must be a name"),
    ],
)
def test_a_bad_mapping_is_refused(mapping, message):
    with pytest.raises(ValueError, match=message), ParameterSharing(mapping):
        under("a"), under("b")
    assert under("b").name == "b/w"


def test_scopes_with_no_name_in_common_are_refused():
    message = "matches nothing.*under 'b' has a namesake under 'a'.*'a/weight'.*'b/dense0/weight'"
    with pytest.raises(ValueError, match=message), ParameterSharing({"b": "a"}):
        nn.Dense(2, prefix="a_")
        with NameScope("b"):
            nn.Dense(2)
    with ParameterSharing({"b": "a"}):
        own, user, extra = under("a"), under("b"), under("b", name="v")
    assert (user is own, extra.name) == (True, "a/v")


def test_a_file_must_agree_on_a_shared_parameter():
    net = Twins()
    net.initialize()
    net(nd.ones((1, 3)), nd.ones((1, 3)))
    arrays = {f"{side}.1.bias": nd.ones(2) for side in "ab"}
    net.load_dict(arrays, allow_missing=True)
    with pytest.raises(mx.MXNetError, match=r"different values for 'a\.1\.bias' and 'b\.1\.bias'"):
        net.load_dict(arrays | {"b.1.bias": nd.zeros(2)}, allow_missing=True)
    assert net.a[1].bias.data().asnumpy().tolist() == [1, 1]


def test_a_cycle_across_nested_mappings_is_refused():
    with pytest.raises(ValueError, match="cycle"):  # noqa: SIM117
        with ParameterSharing({"g/a": "g/b"}), NameScope("g"), ParameterSharing({"b": "a"}):
            pass


def test_cells_in_a_scope_for_each_step_are_one_unrolled_cell(rng):
    with NameScope("rnn"), ParameterSharing({"t1": "t0", "t2": "t0"}):
        cells = []
        for time in range(3):
            with NameScope(f"t{time}"):
                cells.append(gluon.rnn.GRUCell(4))
    cells[0].initialize()
    x, states = nd.array(rng.normal(size=(3, 2, 5))), cells[0].begin_state(2)
    for cell, step in zip(cells, x, strict=True):
        output, states = cell(step, states)
    assert_array_equal(output.asnumpy(), cells[0].unroll(3, x, layout="TNC")[0][-1].asnumpy())


def test_a_transposed_layer_is_tied(ctx, hybridize, rng, tmp_path):
    net = nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Dense(2, use_bias=False))
        net.add(nn.TransposedDense(net[0], use_bias=True, bias_initializer="ones"))
    net.initialize(ctx=ctx)
    net.hybridize(hybridize)
    x = rng.normal(size=(4, 3))
    with autograd.record():
        y = net(nd.array(x, ctx))
    y.backward()
    w, ones = net[0].weight.data().asnumpy(), np.ones((4, 3))
    assert_allclose(y.asnumpy(), x @ w.T @ w + 1, atol=1e-6)
    assert_allclose(net[1].weight.grad().asnumpy(), w @ (x.T @ ones + ones.T @ x), atol=1e-5)
    net.save_parameters(tmp_path / "tied.params")
    assert list(nd.load(tmp_path / "tied.params")) == ["0.weight", "1.bias"]


class Unrolled(nn.HybridBlock):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def hybrid_forward(self, F, x, states, lengths=None):
        return self.cell.unroll(x.shape[1], x, states, merge_outputs=True, valid_length=lengths)


def test_unrolling_with_lengths_equals_each_sample_alone(hybridize, rng):
    net, lengths = Unrolled(gluon.rnn.LSTMCell(3)), [4, 0, 2]
    net.initialize(mx.init.Normal(0.5))
    x, first = rng.normal(size=(3, 4, 2)), [nd.array(s) for s in rng.normal(size=(2, 3, 3))]
    x[1], x[2, 2:] = np.inf, np.nan
    outputs, memories, total = np.zeros((3, 4, 3)), first[1].asnumpy(), 0
    for i in (0, 2):
        with autograd.record():
            y, (_, memory) = net(
                nd.array(x[i : i + 1, : lengths[i]]), [s[i : i + 1] for s in first]
            )
        autograd.backward([y, memory])
        outputs[i, : lengths[i]], memories[i] = y.asnumpy(), memory.asnumpy()
        total += net.cell.i2h_weight.grad().asnumpy()

    net.hybridize(hybridize)
    with autograd.record():
        y, (_, memory) = net(nd.array(x), first, nd.array(lengths))
    autograd.backward([y, memory])

    assert_allclose(y.asnumpy(), outputs, atol=1e-6)
    assert_allclose(memory.asnumpy(), memories, atol=1e-6)
    assert_allclose(net.cell.i2h_weight.grad().asnumpy(), total, atol=1e-5)
