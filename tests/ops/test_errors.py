import re

import pytest

import hybrid as mx
from hybrid import autograd, nd


def convolve(x, weight=(2, 3, 3, 3), operator="Convolution", **settings):
    settings = {"kernel": weight[2:], "num_filter": 2, "no_bias": True} | settings
    return getattr(nd, operator)(x, nd.ones(weight, dtype=x.dtype), **settings)


def deconvolve(x, **settings):
    return convolve(x, (3, 2, 3, 3), "Deconvolution", **settings)


# Each is called with ones of shape (1, 3, 4, 4).
MISTAKES = [
    ("broadcast_add", "(1, 3, 4, 4) and (5,) do not broadcast", lambda x: x + nd.ones(5)),
    ("broadcast_mul", "float32 and float64 differ", lambda x: x * x.astype("float64")),
    ("elemwise_add", "broadcast_ operators", lambda x: nd.elemwise_add(x, nd.ones(4))),
    ("negative", "arithmetic on bool", lambda x: -x.astype("bool")),
    ("where", "condition must have shape", lambda x: nd.where(nd.ones(4), x, x)),
    ("sum", "axis 4 is out of range", lambda x: x.sum(4)),
    ("sum", "name an axis twice", lambda x: x.sum((1, -3))),
    ("norm", "one of 1, 2", lambda x: x.norm(3)),
    ("Reshape", "several -1", lambda x: x.reshape(-1, -1)),
    ("Reshape", "do not divide", lambda x: x.reshape(5, -1)),
    ("Reshape", "run past the end", lambda x: x.reshape(-2, 0)),
    ("Reshape", "size 3 into 2 and 1", lambda x: x.reshape(0, -4, 2, -1, -2)),
    ("squeeze", "size is 3", lambda x: x.squeeze(1)),
    ("moveaxis", "axis 7 is out of range", lambda x: nd.moveaxis(x, 7, 0)),
    ("slice", "must not hold 0", lambda x: x.slice(0, 1, 0)),
    ("slice_axis", "0:9 is not a range", lambda x: x.slice_axis(1, 0, 9)),
    ("SliceChannel", "size 3 does not split into 2", lambda x: x.split(2)),
    ("_split_v2", "must rise", lambda x: nd.split_v2(x, (3, 1), axis=2)),
    ("Concat", "num_args is 3", lambda x: nd.concat(x, x, num_args=3)),
    ("Pad", "too short", lambda x: x.pad("reflect", (0, 0, 0, 0, 4, 0, 0, 0))),
    ("pick", "index must have shape (1, 3, 4)", lambda x: x.pick(nd.ones(12))),
    ("dot", "sizes 4 and 1", lambda x: nd.dot(x, x)),
    ("_arange", "steps of 0", lambda x: nd.arange(0, 1, 0)),
    ("zeros", "sparse", lambda x: nd.zeros(3, stype="csr")),
    ("random.normal", "loc and scale must both be", lambda x: nd.random.normal(0, x)),
    ("_random_randint", "not empty", lambda x: nd.random.randint(3, 3)),
    ("Convolution", "weight of shape (2, 3, 3, 3)", lambda x: convolve(x, (2, 4, 3, 3))),
    ("Convolution", "must divide both", lambda x: convolve(x, num_group=2)),
    ("Convolution", "num_group must be positive", lambda x: convolve(x, num_group=0)),
    ("Convolution", "stride must be at least 1", lambda x: convolve(x, stride=(0, 1))),
    ("Convolution", "pad must be at least 0", lambda x: convolve(x, pad=(-1, 0))),
    ("Convolution", "each of 2 spatial axes", lambda x: convolve(x, stride=2)),
    ("Convolution", "(5, 5) does not fit", lambda x: convolve(x, dilate=(2, 2))),
    ("Convolution", "3 to 5 axes", lambda x: convolve(x.flatten())),
    ("Convolution", "layout NCW needs", lambda x: convolve(x, layout="NCW")),
    ("Convolution", "got int32", lambda x: convolve(x.astype("int32"))),
    ("Convolution", "needs the input bias", lambda x: convolve(x, no_bias=False)),
    ("Deconvolution", "less than stride", lambda x: deconvolve(x, adj=(1, 0))),
    ("Deconvolution", "nothing is left", lambda x: deconvolve(x, pad=(3, 3))),
    ("Deconvolution", "larger than the full", lambda x: deconvolve(x, target_shape=(7, 7))),
    ("Pooling", "(7, 7) does not fit", lambda x: nd.Pooling(x, (7, 7))),
    ("Pooling", "kernel needs one entry", lambda x: nd.Pooling(x)),
    ("Pooling", "needs p_value", lambda x: nd.Pooling(x, (2, 2), "lp")),
    ("Pooling", "over one axis", lambda x: nd.Pooling(x, (2, 2), pooling_convention="same")),
    ("BatchNorm", "gamma of shape (3,)", lambda x: nd.BatchNorm(x, *[nd.ones(4)] * 4)),
    ("BatchNorm", "float64 differ", lambda x: nd.BatchNorm(x, *[nd.ones(3, None, "float64")] * 4)),
    ("GroupNorm", "divide the 3 channels", lambda x: nd.GroupNorm(x, x, x, 2)),
    ("LeakyReLU", "one per channel", lambda x: nd.LeakyReLU(x, nd.ones(4), "prelu")),
    ("Dropout", "between 0 and 1", lambda x: nd.Dropout(x, 1.5)),
    ("log_softmax", "use_length is not supported", lambda x: nd.log_softmax(x, use_length=True)),
    ("UpSampling", "two inputs", lambda x: nd.UpSampling(x, scale=2, sample_type="bilinear")),
]


@pytest.mark.parametrize(
    ("operator", "reason", "mistake"), MISTAKES, ids=[f"{m[0]}: {m[1]}" for m in MISTAKES]
)
def test_an_error_names_the_operator_the_reason_and_the_line(operator, reason, mistake):
    with pytest.raises(mx.MXNetError) as caught:
        mistake(nd.ones((1, 3, 4, 4)))
    message = str(caught.value)
    assert message.startswith(f"{operator}: ")
    assert reason in message
    assert re.search(r"test_errors\.py:\d+", message)


def test_wrong_labels_are_refused_when_the_backward_pass_reads_them():
    x = nd.ones((4, 3))
    x.attach_grad()
    with autograd.record():
        y = nd.SoftmaxOutput(x, nd.ones(5))
    with pytest.raises(mx.MXNetError, match=r"SoftmaxOutput: .* needs 4 labels"):
        y.backward()
