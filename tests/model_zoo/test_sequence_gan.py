import numpy as np
import pytest
from numpy.testing import assert_allclose
from ops.test_hurst import hurst

import hybrid as mx
from hybrid import autograd, nd
from model_zoo.sequence_gan import Generator, SequenceGAN, fractional_noise


def small_gan(ctx=None, dtype="float32"):
    mx.random.seed(0)
    gan = SequenceGAN(4, features=2, horizon=2, code_size=3, hidden=5, re_encoding_weight=2)
    gan.cast(dtype)
    gan.initialize(mx.init.Xavier(), ctx)
    gan(nd.ones((1, 12, 2), ctx, dtype))
    return gan


def test_every_window_has_the_range_of_the_first_and_each_call_differs(rng):
    generator, start = Generator(6, features=2, horizon=20), rng.normal(size=(3, 6, 2)) * [1, 50]
    generator.initialize(mx.init.Xavier())
    windows, again = (generator(nd.array(start)).asnumpy().reshape(3, 20, 6, 2) for _ in range(2))
    for extreme in (np.min, np.max):
        assert_allclose(extreme(windows, 2), np.repeat(extreme(start, 1)[:, None], 20, 1), 1e-4)
    assert not np.allclose(windows, again)


def test_the_hurst_term_compares_the_rollout_with_what_followed(rng):
    gan, series = small_gan(), rng.normal(size=(3, 12, 2))
    mx.random.seed(1)
    total, _, terms = (y.asnumpy() for y in gan(nd.array(series)))
    mx.random.seed(1)
    generated = gan.generator(nd.array(series[:, :4])).asnumpy()
    assert_allclose(
        terms[:, 2], np.abs(hurst(generated, 1) - hurst(series[:, 4:], 1)).mean(1), 1e-4
    )
    assert_allclose(total, terms @ [1, 2, 10], 1e-5)


def loss_and_gradients(gan, series):
    mx.random.seed(1)
    with autograd.record():
        loss = gan(series)[0]
    loss.backward()
    return [loss.asnumpy(), *(x.grad().asnumpy() for x in gan.collect_params().values())]


def test_gradients_through_the_rollout_are_the_measured_slopes(rng):
    gan, series = small_gan(dtype="float64"), nd.array(rng.normal(size=(3, 12, 2)), dtype="float64")
    grads = loss_and_gradients(gan, series)[1:]
    directions, losses = [rng.normal(size=grad.shape) for grad in grads], []
    for step in (1e-7, -2e-7):
        for x, direction in zip(gan.collect_params().values(), directions, strict=True):
            x.set_data(x.data() + nd.array(step * direction, dtype="float64"))
        losses.append(loss_and_gradients(gan, series)[0].sum())
    slope = sum(np.vdot(*pair) for pair in zip(grads, directions, strict=True))
    assert_allclose(slope, (losses[0] - losses[1]) / 2e-7, 1e-5)


def test_hybridizing_changes_nothing(rng, ctx):
    series = rng.normal(size=(3, 12, 2))
    expected, gan = loss_and_gradients(small_gan(), nd.array(series)), small_gan(ctx)
    gan.hybridize(strict=True)
    for got, wanted in zip(loss_and_gradients(gan, nd.array(series, ctx)), expected, strict=True):
        assert_allclose(got, wanted, 1e-3, 1e-3)


def test_a_constant_series_gives_finite_losses_and_gradients():
    assert all(np.isfinite(x).all() for x in loss_and_gradients(small_gan(), nd.ones((2, 12, 2))))


def test_a_series_of_another_length_is_refused():
    with pytest.raises(ValueError, match=r"shape \(batch, 12, 2\), got \(1, 11, 2\)"):
        small_gan()(nd.ones((1, 11, 2)))


@pytest.mark.parametrize("exponent", [0.2, 0.5, 0.9])
def test_sums_of_fractional_noise_grow_by_its_exponent(rng, exponent):
    sums = fractional_noise(4000, 32, exponent, rng).sum(1)
    assert_allclose(sums.std(), 32**exponent, 0.05)


def test_a_model_that_has_only_generated_can_be_saved(tmp_path):
    gan = SequenceGAN(4, features=2, horizon=2)
    gan.initialize()
    gan.generator(nd.ones((1, 4, 2)))
    gan.save_parameters(tmp_path / "gan.params")
    assert nd.load(tmp_path / "gan.params")["generator.re_encoder.0.weight"].shape == (64, 8)
