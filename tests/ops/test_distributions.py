import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.everywhere import same_everywhere
from ops.numeric import array, check_gradients, check_second_gradients, gradients

import hybrid as mx
from hybrid import nd

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)


def assert_same_distribution(draws, reference):
    """The two-sample Kolmogorov-Smirnov test, at a level of about 1e-4."""
    draws, reference = np.sort(draws), np.sort(reference)
    ours, theirs = (np.searchsorted(x, reference, "right") / x.size for x in (draws, reference))
    assert np.abs(ours - theirs).max() < 2.2 * math.sqrt(1 / draws.size + 1 / reference.size)


@pytest.mark.parametrize(
    ("name", "parameters", "in_numpy"),
    [
        ("uniform", (-1, 3), ("uniform", -1, 3)),
        ("normal", (2, 3), ("normal", 2, 3)),
        ("exponential", (4,), ("exponential", 4)),
        ("gamma", (0.3, 2), ("gamma", 0.3, 2)),
        ("gamma", (1, 1), ("gamma", 1, 1)),
        ("gamma", (40, 0.5), ("gamma", 40, 0.5)),
        *[("poisson", (rate,), ("poisson", rate)) for rate in (0.1, 9.9, 10, 1e5)],
        ("negative_binomial", (5, 0.3), ("negative_binomial", 5, 0.3)),
        ("generalized_negative_binomial", (6, 0.5), ("negative_binomial", 2, 0.25)),
        ("generalized_negative_binomial", (6, 0), ("poisson", 6)),
    ],
)
def test_draws_follow_numpys(rng, name, parameters, in_numpy):
    draw, reference = getattr(nd.random, name), getattr(rng, in_numpy[0])(*in_numpy[1:], 10 * COUNT)
    assert_same_distribution(draw(*parameters, shape=COUNT).asnumpy(), reference)
    rows = draw(*(nd.array([1, x]) for x in parameters), shape=COUNT)
    assert_same_distribution(rows[1].asnumpy(), reference)


def test_the_older_spellings_of_exponential_take_the_rate():
    assert nd.random_exponential(4, COUNT).mean().asscalar() == pytest.approx(0.25, 0.05)
    like = nd.random.exponential_like(nd.zeros(COUNT, dtype="float64"), lam=4)
    assert (like.dtype, like.mean().asscalar()) == (np.float64, pytest.approx(0.25, 0.05))


def test_parameters_at_the_edge_end_the_search():
    edges = np.array([0, -1, np.nan, np.inf])
    for draws in same_everywhere(
        lambda F, x: [F.sample_poisson(x), F.sample_gamma(x, F.ones_like(x))], edges
    ):
        assert_array_equal(draws, [0, np.nan, np.nan, np.inf])


def test_one_seed_gives_the_same_draws_in_every_mode(rng):
    def formula(F, x):
        return [
            F.random.gamma(x, x, shape=20),
            F.random.poisson(x * 8, shape=20),
            F.random.negative_binomial_like(x, k=3, p=0.2),
            F.random.shuffle(x),
            *F.random.multinomial(x, shape=9, get_prob=True),
        ]

    same_everywhere(formula, rng.uniform(0.1, 3, (6, 5)).astype(np.float32))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: nd.random.gamma(0), "alpha must be positive"),
        (lambda: nd.random.poisson(-1), "lam must be at least 0"),
        (lambda: nd.random.negative_binomial(1, 2), "p must be above 0"),
        (lambda: nd.random.exponential(0), "scale must be positive"),
        (lambda: nd.random.uniform(nd.ones(2), 3), "both be numbers or arrays"),
        (lambda: nd.random.normal(nd.ones(2), nd.ones(3)), "must be equal"),
    ],
)
def test_bad_parameters_are_named(call, reason):
    with pytest.raises(mx.MXNetError, match=reason):
        call()


def test_multinomial_follows_each_row_and_never_draws_a_zero():
    chances = np.array([[0, 0.1, 0, 0.9, 0], [0.2, 0.2, 0.2, 0.1, 0.3]])
    draws = nd.random.multinomial(nd.array(chances), shape=COUNT).asnumpy()
    shares = np.array([np.bincount(row, minlength=5) for row in draws]) / COUNT
    assert_allclose(shares, chances, rtol=0.07)


def test_the_log_likelihood_of_a_choice_has_a_gradient():
    def log_likelihood(x):
        return nd.random.multinomial(x, shape=3, get_prob=True)[1]

    assert gradients(log_likelihood, np.array([0, 0.5]))[0].tolist() == [0, 6]


def test_shuffle_moves_whole_rows_and_may_write_in_place():
    x = nd.arange(40).reshape(20, 2)
    nd.random.shuffle(x, out=x)
    rows = x.asnumpy().tolist()
    assert rows != sorted(rows) == np.arange(40).reshape(20, 2).tolist()


def test_unique_zipfian_counts_the_draws_that_rejection_would_take(rng):
    classes, tries = nd._internal._sample_unique_zipfian(6, shape=(2000, 4))
    assert all(len(set(row)) == 4 for row in classes.asnumpy())
    rows = np.expm1(rng.uniform(0, math.log(7), (2000, 100))).astype(int)
    expected = [np.sort(np.unique(row, return_index=True)[1])[3] + 1 for row in rows]
    assert_same_distribution(tries.asnumpy(), np.array(expected))


def test_rand_zipfian_draws_as_often_as_it_expects():
    drawn, expected, _ = nd.contrib.rand_zipfian(nd.arange(5), COUNT, 5)
    assert_allclose(np.bincount(drawn.asnumpy()), expected.asnumpy(), rtol=0.06)


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("uniform", (0, 3), [1 / 3, 1 / 3]),
        ("normal", (1, 2), [0.199471, 0.176033]),
        ("exponential", (1,), [0.367879, 0.135335]),
        ("gamma", (2, 3), [0.448084, 0.0446175]),
        ("poisson", (2.5,), [0.205213, 0.256516]),
        ("negative_binomial", (2, 0.3), [0.126, 0.1323]),
        ("generalized_negative_binomial", (2, 0.3), [0.260922, 0.211999]),
    ],
)
def test_densities(name, parameters, expected):
    def density(*arrays):
        return getattr(nd, f"random_pdf_{name}")(array([[1.0, 2.0]]), *arrays)

    parameters = [np.array([x], np.float64) for x in parameters]
    assert_allclose(density(*map(array, parameters)).asnumpy(), [expected], 1e-5)
    check_gradients(density, *parameters)


def test_the_dirichlet_density():
    density = nd.random_pdf_dirichlet(nd.array([[0.2, 0.8], [0.5, 0.5]]), nd.array([2, 3]))
    assert_allclose(density.asnumpy(), [1.536, 1.5], 1e-5)


def test_the_hawkes_likelihood_is_mxnets():
    def formula(F, *parameters):
        events = [[0.5, 0.2, 1, 9]], [[0, 0, 1, 1]], [3], [3]
        lda = parameters[0]
        return F.contrib.hawkesll(
            *parameters, *(nd.array(x, lda.context, lda.dtype) for x in events)
        )

    parameters = [np.array(x, np.float64) for x in ([[1.5, 2]], [0.2, 0.3], [1, 2], [[0.5, 1]])]
    likelihood, memory = same_everywhere(formula, *parameters)
    assert_allclose(likelihood, [-9.84883], 1e-5)
    assert_allclose(memory, [[0.207237, 0.0767523]], 1e-5)
    check_gradients(lambda *arrays: formula(nd, *arrays)[0], *parameters)


def test_gamma_has_cs_values_at_its_poles():
    x = np.array([0, -1, -0.5, 5, 200], np.float32)
    gamma, logarithm = same_everywhere(lambda F, x: [F.gamma(x.detach()), F.gammaln(x.detach())], x)
    assert_allclose(gamma, [np.inf, np.nan, -3.544908, 24, np.inf], 1e-6)
    assert_allclose(logarithm, [np.inf, np.inf, 1.265512, 3.178054, 857.93365], 1e-6)


def test_the_slope_of_gammaln_at_one_is_eulers_constant():
    assert_allclose(gradients(nd.gammaln, np.ones(1))[0], -np.euler_gamma, 1e-14)


def test_erfinv_undoes_erf_far_into_the_tails():
    y = np.array([1e-20, 0.3, 0.5, 0.99, 1 - 1e-15])
    x = nd.erfinv(array(y)).asnumpy()
    assert_allclose([math.erf(v) for v in x], y, 1e-15)
    assert_allclose([math.erfc(v) for v in x], 1 - y, 1e-13)
    assert_array_equal(nd.erfinv(nd.array([0, -1, 1, 2])).asnumpy(), [0, -np.inf, np.inf, np.nan])


@pytest.mark.parametrize("name", ["gamma", "gammaln", "erfinv"])
def test_gradients_of_special_functions(name):
    x = np.array([-0.6, -0.3, 0.4, 0.8])
    check_gradients(getattr(nd, name), x)
    check_second_gradients(getattr(nd, name), x)
    same_everywhere(lambda F, x: getattr(F, name)(x), x)
