import pytest

from hybrid import lr_scheduler as schedules


@pytest.mark.parametrize(  # The rates are from MXNet 1.9.1.
    ("schedule", "rates"),
    [
        (
            schedules.FactorScheduler(2, 0.5, 0.03, 0.2),
            [0.2, 0.2, 0.2, 0.1, 0.1, 0.05, 0.05, 0.03, 0.03],
        ),
        (
            schedules.MultiFactorScheduler([2, 5], 0.1, 1),
            [1, 1, 1, 0.1, 0.1, 0.1, 0.01, 0.01, 0.01],
        ),
        (
            schedules.PolyScheduler(6, 1, 2, 0.2, 2, 0.1),
            [0.1, 0.55, 1.0, 0.65, 0.4, 0.25, 0.2, 0.2, 0.2],
        ),
        (
            schedules.CosineScheduler(6, 1, 0.2, 3, 0.1, "constant"),
            [0.1, 0.1, 0.1, 1.0, 0.8, 0.4, 0.2, 0.2, 0.2],
        ),
    ],
)
def test_rates_are_mxnets_however_often_they_are_asked_for(schedule, rates):
    for _ in range(2):
        assert [schedule(update) for update in range(9)] == pytest.approx(rates)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: schedules.FactorScheduler(0), "step"),
        (lambda: schedules.FactorScheduler(1, factor=2), "factor"),
        (lambda: schedules.MultiFactorScheduler([3, 3]), "rising"),
        (lambda: schedules.PolyScheduler(5, warmup_steps=5), "max_update"),
        (lambda: schedules.CosineScheduler(5, warmup_mode="steep"), "warmup_mode"),
        (lambda: schedules.CosineScheduler(5, warmup_begin_lr=1), "warmup_begin_lr"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
