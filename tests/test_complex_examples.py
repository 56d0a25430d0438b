"""The scripts in examples/ that compute with complex numbers."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import nd


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.setattr(mx, "num_gpus", lambda: 0)
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def test_damping_moves_population_down_and_shrinks_coherence(example):
    names = example("density_matrices")
    turn = nd.array([[1, 1j], [1j, 1]]) / np.sqrt(2)
    states = names["apply_unitary"](nd, turn, nd.array([[[1, 0], [0, 0]]]))
    damped = names["apply_kraus"](nd, nd.array(names["amplitude_damping"](0.36)), states)
    assert_allclose(damped.asnumpy(), [[[0.68, -0.4j], [0.4j, 0.32]]], atol=1e-6)


def test_kraus_operators_learn_a_noisy_gate_that_no_unitary_fits(example):
    errors = example("density_matrices")["main"]([])
    assert errors["Kraus"] < 1e-3 < 0.02 < errors["unitary"]
    assert Path("channel.png").exists()


def test_tebd_reaches_the_critical_chains_exact_energy(example):
    assert example("ising_tebd")["main"]([]) == pytest.approx(-4 / np.pi, abs=1e-4)


def test_registration_finds_hundredths_of_a_pixel(example):
    errors = example("register_images")["main"]([])
    assert errors["upsampled"] < 0.02 < 0.3 < errors["whole pixels"]


def test_registration_of_a_blob_drawn_at_two_places(example):
    y, x = np.mgrid[:33, :48]
    first, second = (
        np.exp(-((y - i) ** 2 + (x - j) ** 2) / 9) for i, j in [(17, 20), (13.63, 25.21)]
    )
    found = example("register_images")["Registration"]()(nd.array([first]), nd.array([second]))
    assert_allclose(found.asnumpy(), [[-3.37, 5.21]], atol=1e-3)
