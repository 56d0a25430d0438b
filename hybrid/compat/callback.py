"""`mxnet.callback`: what `Module.fit` calls after a batch or an epoch.

Log lines keep MXNet's form, on which log parsers rely.
"""

import logging
import time
from collections.abc import Callable
from typing import Any

from hybrid.compat.model import BatchEndParam, save_checkpoint

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]


def _every(period: int, save: Callable[..., None]) -> Callable[..., None]:
    def after_epoch(epoch: int, *model: Any) -> None:
        if (epoch + 1) % max(int(period), 1) == 0:
            save(epoch + 1, *model)

    return after_epoch


def do_checkpoint(prefix: str, period: int = 1) -> Callable[..., None]:
    """Save the symbol and parameters after every `period` epochs."""
    return _every(period, lambda epoch, *model: save_checkpoint(prefix, epoch, *model))


def module_checkpoint(
    mod: Any, prefix: str, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """Save a module after every `period` epochs."""
    return _every(
        period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states)
    )


def _readings(param: BatchEndParam, reset: bool) -> list[tuple[str, float]]:
    if param.eval_metric is None:
        return []
    readings = list(param.eval_metric.get_name_value())
    if reset:
        param.eval_metric.reset_local()
    return readings


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    """Log the metric after every `period` batches."""

    def after_batch(param: BatchEndParam) -> None:
        for name, value in () if param.nbatch % period else _readings(param, auto_reset):
            logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)

    return after_batch


class Speedometer:
    """Logs the speed and the metric after every `frequent` batches."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self._since: tuple[int, float] | None = None  # A batch's number, and when it ended.

    def __call__(self, param: BatchEndParam) -> None:
        batch, now = param.nbatch, time.perf_counter()
        if self._since is None or batch <= self._since[0]:
            self._since = batch, now
        elif batch % self.frequent == 0:
            (first, then), self._since = self._since, (batch, now)
            speed = (batch - first) * self.batch_size / max(now - then, 1e-9)
            span = f"{first if self.auto_reset else 0}-{batch}"
            readings = "".join(f"\t{k}={v:f}" for k, v in _readings(param, self.auto_reset))
            line = "Epoch[%d] Batch [%s]\tSpeed: %.2f samples/sec%s"
            logging.info(line, param.epoch, span, speed, readings)


class ProgressBar:
    """Logs a bar that is full after `total` batches."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.length = total, length

    def __call__(self, param: BatchEndParam) -> None:
        done = param.nbatch / self.total
        bar = ("=" * round(done * self.length)).ljust(self.length, "-")
        logging.info("[%s] %.0f%%\r", bar, 100 * done)


class LogValidationMetricsCallback:
    """Logs the metric at the end of an evaluation."""

    def __call__(self, param: BatchEndParam) -> None:
        for name, value in _readings(param, reset=False):
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)
