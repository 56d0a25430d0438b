"""Recurrent layers and cells, against their formulas in float64."""

import numpy as np
import pytest
from hybrid.gluon.contrib import rnn as contrib
from nn.blocks import Code, assert_hybridizing_changes_nothing, assert_same

import hybrid as mx
from hybrid import autograd, gluon, nd, nn, sym
from hybrid.gluon import rnn


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(mode, weights, x, h, c):
    fed = x @ weights["i2h_weight"].T + weights["i2h_bias"]
    old = h @ weights["h2h_weight"].T + weights["h2h_bias"]
    if mode == "gru":
        (r, z, n), (hr, hz, hn) = np.split(fed, 3, -1), np.split(old, 3, -1)
        keep = sigmoid(z + hz)
        return (1 - keep) * np.tanh(n + sigmoid(r + hr) * hn) + keep * h, c
    if mode != "lstm":
        return np.tanh(fed + old) if mode == "tanh" else np.maximum(fed + old, 0), c
    i, f, g, o = np.split(fed + old, 4, -1)
    c = np.clip(sigmoid(f) * c + sigmoid(i) * np.tanh(g), *weights.get("limits", (-9, 9)))
    h = sigmoid(o) * np.tanh(c)
    return h @ weights["h2r_weight"].T if "h2r_weight" in weights else h, c


def run(mode, weights, sequence):
    """The outputs for (time, ..., inputs), from states of zero."""
    h, c, outputs = np.zeros(weights["h2h_weight"].shape[1]), 0, []
    for x in sequence:
        h, c = step(mode, weights, x, h, c)
        outputs.append(h)
    return np.stack(outputs)


def weights_of(block, prefix=""):
    found = block.collect_params(block.prefix + prefix).items()
    return {
        n.removeprefix(block.prefix + prefix): p.data().asnumpy().astype(float) for n, p in found
    }


def randomized(block, *inputs):
    mx.random.seed(0)
    block.initialize()
    block(*inputs)
    for parameter in block.collect_params().values():
        parameter.set_data(nd.random.normal(0, 0.5, parameter.shape))
    return block


def unrolled(cell, length=3, **options):
    def forward(F, self, x, lengths=None):
        return self.cell.unroll(length, x, valid_length=lengths, **options)

    return Code(forward, cell=cell)


def stacked(kind, *cells):
    stack = kind()
    for cell in cells:
        stack.add(cell)
    return stack


@pytest.fixture
def x(rng):
    """(time, batch, inputs)"""
    return rng.normal(size=(3, 2, 4))


LAYERS = {
    "relu": rnn.RNN,
    "tanh": lambda *args, **kwargs: rnn.RNN(*args, activation="tanh", **kwargs),
    "lstm": rnn.LSTM,
    "gru": rnn.GRU,
}


@pytest.mark.parametrize("mode", LAYERS)
def test_stacked_bidirectional_layers(x, mode):
    layer = randomized(LAYERS[mode](3, 2, layout="NTC", bidirectional=True), nd.array(x))
    expected = x
    for depth in range(2):
        ahead = run(mode, weights_of(layer, f"l{depth}_"), expected)
        behind = run(mode, weights_of(layer, f"r{depth}_"), expected[::-1])[::-1]
        expected = np.concatenate([ahead, behind], -1)
    assert_same(layer(nd.array(x.swapaxes(0, 1))), expected.swapaxes(0, 1))


def test_states_carry_a_sequence_across_calls(x, ctx):
    layer, x = randomized(rnn.LSTM(3, 2), nd.array(x)), nd.array(x, ctx)
    layer.collect_params().reset_ctx(ctx)
    first, states = layer(x[:1], layer.begin_state(2, ctx=ctx))
    assert_same(nd.concat(first, layer(x[1:], states)[0], dim=0), layer(x))


def test_projection_and_clipping(x):
    layer = rnn.LSTM(3, projection_size=2, state_clip_min=-0.1, state_clip_max=0.2)
    weights = weights_of(randomized(layer, nd.array(x)), "l0_") | {"limits": (-0.1, 0.2)}
    assert_same(layer(nd.array(x)), run("lstm", weights, x))


def test_padding_reaches_neither_direction(x):
    lengths, layer = nd.array([3, 2]), rnn.GRU(2, bidirectional=True, use_sequence_length=True)
    x[2, 1] = np.nan
    y = randomized(layer, nd.array(x), None, lengths)(nd.array(x), None, lengths)
    behind = run("gru", weights_of(layer, "r0_"), x[1::-1, 1])[::-1]
    assert_same([y[:2, 1, 2:], y[2, 1]], [behind, np.zeros(4)])


def test_dropout_acts_between_layers_and_only_in_training(x):
    x = nd.array(x)
    for depth in (1, 2):
        layer = randomized(rnn.GRU(8, depth, dropout=0.5), x)
        with autograd.train_mode():
            trained = layer(x)
        assert np.allclose(trained.asnumpy(), layer(x).asnumpy()) == (depth == 1)


def test_checkpoints_use_mxnets_names(x, tmp_path):
    randomized(rnn.GRU(2, bidirectional=True), nd.array(x)).save_parameters(tmp_path / "gru")
    names = list(nd.load(tmp_path / "gru"))
    assert (names[0], names[-1]) == ("_unfused.0.l_cell.i2h_weight", "_unfused.0.r_cell.h2h_bias")


CELLS = {
    "tanh": lambda: rnn.RNNCell(3),
    "relu": lambda: rnn.RNNCell(3, nn.Activation("relu")),
    "gru": lambda: rnn.GRUCell(3),
    "lstm": lambda: rnn.LSTMCell(3),
    "lstm projected": lambda: contrib.LSTMPCell(3, 2),
}


@pytest.mark.parametrize("kind", CELLS)
def test_cells_follow_their_formula(x, kind):
    block = randomized(unrolled(CELLS[kind](), layout="TNC"), nd.array(x))
    outputs, states = block(nd.array(x))
    expected = run(kind.split()[0], weights_of(block.cell), x)
    assert_same([outputs, states[0]], [*expected, expected[-1]])


def test_valid_length_masks_the_outputs_merges_them_and_stops_the_states(x):
    cell = rnn.BidirectionalCell(rnn.GRUCell(2), rnn.GRUCell(2))
    block = randomized(unrolled(cell, layout="TNC"), nd.array(x))
    outputs, states = block(nd.array(x), nd.array([3, 2]))
    left, right = map(weights_of, cell._children.values())
    ahead, behind = run("gru", left, x[:2, 1]), run("gru", right, x[1::-1, 1])
    assert_same([outputs[:2, 1], outputs[2, 1]], [np.hstack([ahead, behind[::-1]]), np.zeros(4)])
    assert_same([state[1] for state in states], [ahead[-1], behind[-1]])


@pytest.mark.parametrize("kind", [rnn.SequentialRNNCell, rnn.HybridSequentialRNNCell])
def test_a_stack_steps_as_it_unrolls(x, kind):
    first, second = rnn.LSTMCell(3), rnn.GRUCell(3)
    stack = stacked(kind, first, rnn.DropoutCell(0.5), rnn.ResidualCell(second))
    states = stack.begin_state(2)
    randomized(stack, nd.array(x[0]), states)
    hidden = run("lstm", weights_of(first), x)
    expected = hidden + run("gru", weights_of(second), hidden)
    assert_same(stack.unroll(3, nd.array(x), layout="TNC", merge_outputs=True)[0], expected)
    for given, wanted in zip(x, expected, strict=True):
        output, states = stack(nd.array(given), states)
        assert_same(output, wanted)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("tanh", contrib.Conv1DRNNCell),
        ("gru", contrib.Conv2DGRUCell),
        ("lstm", contrib.Conv3DLSTMCell),
    ],
)
def test_a_convolutional_cell_on_one_pixel_is_a_dense_one(x, mode, kind):
    pixel = (1,) * kind._rank
    sequence = nd.array(x.reshape(*x.shape, *pixel))
    block = randomized(
        unrolled(kind((4, *pixel), 2, 1, 3), layout="TNC", merge_outputs=True), sequence
    )
    centres = {n: w.reshape(*w.shape[:2], -1) for n, w in weights_of(block.cell).items()}
    weights = {n: w[..., w.shape[-1] // 2] for n, w in centres.items()}
    assert_same(block(sequence)[0].reshape(3, 2, 2), run(mode, weights, x))


def test_variational_masks_last_until_reset(hybridize):
    cell, x = contrib.VariationalDropoutCell(rnn.DropoutCell(0), drop_inputs=0.5), nd.ones((2, 32))
    cell.hybridize(hybridize)
    mx.random.seed(0)
    with autograd.train_mode():
        first, second = cell(x, [])[0], cell(x, [])[0]
        cell.reset()
        third = cell(x, [])[0]
    assert_same([first, cell(x, [])[0]], [second, x])
    assert set(first.asnumpy().flat) == {0, 2} and (first != third).sum() > 0


def test_zoneout_keeps_some_of_the_last_output():
    cell = rnn.ZoneoutCell(rnn.DropoutCell(0), zoneout_outputs=0.5)
    mx.random.seed(0)
    with autograd.train_mode():
        (first, second), _ = cell.unroll(2, [nd.ones((2, 32)), nd.full((2, 32), 2)])
    pairs = set(zip(first.asnumpy().flat, second.asnumpy().flat, strict=True))
    assert pairs == {(0, 0), (1, 1), (0, 2), (1, 2)}


NETWORKS = {
    "layer": lambda: rnn.LSTM(2, layout="NTC"),
    "cell": lambda: unrolled(rnn.GRUCell(2), 2, merge_outputs=True),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_hybridized_exported_and_symbolic_networks_agree(x, kind, tmp_path):
    block, data = NETWORKS[kind](), sym.var("data")
    assert_hybridizing_changes_nothing(block, x)
    smaller = nd.array(x[:1])
    expected = block(smaller)
    block.hybridize()
    block(nd.array(x))
    symbol_file, params_file = block.export(tmp_path / "net")
    assert_same(gluon.SymbolBlock.imports(symbol_file, "data", params_file)(smaller), expected)
    assert_same(gluon.SymbolBlock(block(data), data, block.collect_params())(smaller), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: rnn.LSTM(0), "must be positive"),
        (lambda x: rnn.GRU(2, layout="CTN"), "layout"),
        (lambda x: randomized(rnn.GRU(2, input_size=5), x), r"C = 5.*\(3, 2, 4\)"),
        (lambda x: randomized(rnn.LSTM(2), x, [nd.zeros((1, 2, 2))]), "2 state"),
        (lambda x: randomized(rnn.GRU(2), x, [nd.zeros((1, 7, 2))]), r"\(1, 2, 2\)"),
        (lambda x: rnn.GRUCell(2).unroll(5, x), "5 steps over a sequence of 2"),
        (lambda x: contrib.Conv1DRNNCell((1, 4), 1, 1, 2), "must be odd"),
    ],
)
def test_refusals(x, call, message):
    with pytest.raises(ValueError, match=message):
        call(nd.array(x))
