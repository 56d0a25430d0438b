"""The training loop: Adam, with a warm-up and a cosine decay over the epochs or the minutes.

Under `mpiexec` every rank runs it. Whatever depends on a clock is decided by the first.
"""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import monotonic
from typing import NamedTuple

import numpy as np

import hybrid as mx
from hybrid import distributed
from model_zoo.training import ranks
from model_zoo.training.curves import LOSS, plot_curves, scores_in
from model_zoo.training.folder import Progress, RunFolder
from model_zoo.training.recipe import Lesson, Recipe
from model_zoo.training.settings import RunError

_WARM_UP = 0.04  # Of the whole schedule.
_DECAY_EVERY = 8  # Steps. Decay is a pass over all weights, and is too slight to need more.
_CHECKPOINT_SECONDS = 300  # At most this much work is lost within a long epoch.
_VALIDATION_SHARE, _SAVING_SHARE = 0.05, 0.02  # Of the time, at most.


class Status(NamedTuple):
    done: float  # The share of the schedule.
    seconds_left: float
    epoch: float
    loss: float
    row: dict[str, float] | None  # What this step added to `metrics.csv`.

    @property
    def scores(self) -> dict[str, float]:
        return scores_in(self.row or {})


class _Chore:
    """Work between steps, done as often as its share of the time allows."""

    def __init__(self, share: float) -> None:
        self._share, self.cost, self.ended = share, 0.0, monotonic()

    def is_due(self) -> bool:
        return self.cost <= self._share * (monotonic() - self.ended)

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = monotonic()
        yield
        self.ended = monotonic()
        self.cost = self.ended - start


class Loop:
    """`started` is when the clock of `--minutes` started, by `time.monotonic`."""

    def __init__(
        self, recipe: Recipe, lesson: Lesson, folder: RunFolder, ctx: mx.Context, started: float
    ) -> None:
        self._recipe, self._lesson, self._folder, self._ctx = recipe, lesson, folder, ctx
        self._settings, parameters = lesson.settings, lesson.net.collect_params()
        self._decayed = [
            p for name, p in parameters.items() if name.endswith("weight") and p.grad_req != "null"
        ]
        self._validation, self._saving = _Chore(_VALIDATION_SHARE), _Chore(_SAVING_SHARE)
        self._plotting = _Chore(_SAVING_SHARE)
        self._waited = 0.0  # For data, since the last row.
        self._first_step: tuple[float, float] | None = None  # The share done, and the seconds.
        earlier = distributed.broadcast(folder.progress() if ranks.leads() else None)
        self._progress = earlier or Progress()
        self._started = started - self._progress.seconds
        if earlier is None:
            self._initialize()
            self._trainer = mx.gluon.Trainer(parameters, "adam", kvstore="dist_sync")
            self._save()
        else:
            weights, states = folder.checkpoint_files(earlier)
            lesson.net.load_parameters(weights, ctx=ctx)
            parameters.reset_ctx(ctx)
            self._trainer = mx.gluon.Trainer(parameters, "adam", kvstore="dist_sync")
            self._trainer.load_states(states)
        lesson.net.hybridize()
        lesson.objective.hybridize()

    def _initialize(self) -> None:
        self._seed(-1)
        self._lesson.initialize(self._ctx)
        # Weights whose shapes follow from the data appear now.
        self._lesson.objective.infer_shape(*self._on_device(ranks.own_batch(self._lesson, 0)))

    def _seed(self, step: int) -> None:
        """Each step has random numbers of its own, so a checkpoint need not hold a generator."""
        entropy = np.random.SeedSequence([self._settings.seed or 0, step + 1])
        mx.random.seed(int(entropy.generate_state(1)[0]) + (distributed.rank() << 32))

    def _on_device(self, batch: tuple[np.ndarray, ...]) -> list[mx.nd.NDArray]:
        return [mx.nd.array(array, self._ctx, array.dtype) for array in batch]

    def _seconds(self) -> float:
        return monotonic() - self._started

    def _done(self, steps_ahead: float = 0) -> float:
        epochs, minutes = self._settings.epochs, self._settings.minutes
        by_steps = (self._progress.step + steps_ahead) / self._lesson.steps_per_epoch
        # The last validation, the pictures and the last checkpoint belong to the minutes too.
        by_time = (self._seconds() + 2 * self._validation.cost + self._saving.cost) / 60
        return min(1, max(by_steps / (epochs or math.inf), by_time / (minutes or math.inf)))

    def _is_over(self) -> bool:
        return distributed.broadcast(self._done() == 1)

    def _seconds_left(self, done: float) -> float:
        """By the pace since the first step, which had to compile."""
        if self._first_step is None or done <= self._first_step[0]:
            self._first_step = done, self._seconds()
            return self._seconds() * (1 - done) / done if done else 0
        done_then, seconds_then = self._first_step
        return (self._seconds() - seconds_then) * (1 - done) / (done - done_then)

    def run(self, report: Callable[[Status], None], is_extended: bool) -> None:
        """`is_extended` says that the run was given new epochs or minutes."""
        progress, lesson = self._progress, self._lesson
        if progress.finished and (not is_extended or self._is_over()):
            return
        progress.finished = False
        with ThreadPoolExecutor(1) as loader, _interrupts_held() as interrupted:
            upcoming = loader.submit(ranks.own_batch, lesson, progress.step)
            while not progress.finished:
                asked = monotonic()
                batch = upcoming.result()
                upcoming = loader.submit(ranks.own_batch, lesson, progress.step + 1)
                self._waited += monotonic() - asked
                loss = self._step(batch)
                progress.finished = self._is_over()
                ends_epoch = progress.finished or progress.step % lesson.steps_per_epoch == 0
                row = self._end_epoch() if ends_epoch else None
                is_overdue = monotonic() - self._saving.ended > _CHECKPOINT_SECONDS
                is_due = is_overdue or (row is not None and self._may(self._saving))
                stops = any(distributed.gather(interrupted.is_set()))
                if progress.finished or stops or distributed.broadcast(is_due):
                    self._save(is_last=progress.finished or stops)
                done, epoch = self._done(), progress.step / lesson.steps_per_epoch
                if ranks.leads():
                    report(Status(done, self._seconds_left(done), epoch, loss, row))
                if stops:
                    raise KeyboardInterrupt

    def _may(self, chore: _Chore) -> bool:
        """Against the clock a chore gets its share of the time, and otherwise every epoch."""
        return self._settings.minutes is None or chore.is_due()

    def _step(self, batch: tuple[np.ndarray, ...]) -> float:
        progress = self._progress
        self._seed(progress.step)
        with mx.autograd.record():
            terms = self._lesson.objective(*self._on_device(batch))
        share, heads = ranks.own_share(self._lesson), list(terms.values())
        mx.autograd.backward(heads, None if share == 1 else [x.ones_like() * share for x in heads])
        own = np.array([float(term.asscalar()) * share for term in heads])
        names = (f"{LOSS}_{name}" for name in terms)
        losses: dict[str, float] = dict(zip(names, distributed.total(own).tolist(), strict=True))
        for name, loss in zip(terms, losses.values(), strict=True):
            if not math.isfinite(loss):
                raise self._divergence(f"the {name} loss became {loss}")
        done, peak = distributed.broadcast(self._done(steps_ahead=0.5)), self._settings.lr or 0
        rate = peak * min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
        self._trainer.set_learning_rate(rate)
        self._trainer.step(1)
        progress.step += 1
        if self._recipe.weight_decay and progress.step % _DECAY_EVERY == 0:
            for parameter in self._decayed:
                parameter.data()[:] *= math.exp(-_DECAY_EVERY * rate * self._recipe.weight_decay)
        for name, loss in {LOSS: sum(losses.values()), **losses}.items():
            progress.loss_sums[name] = progress.loss_sums.get(name, 0) + loss
        return sum(losses.values())

    def _divergence(self, what: str) -> RunError:
        return RunError(
            f"{what} at step {self._progress.step + 1}, so training stopped. The last good weights "
            f"are in {self._folder.last}. Try a lower --lr in a new run"
        )

    def _check_weights(self) -> None:
        for name, parameter in self._lesson.net.collect_params().items():
            if not np.isfinite(parameter.data().asnumpy()).all():
                raise self._divergence(f"the weights {name} were no longer finite")

    def _end_epoch(self) -> dict[str, float]:
        progress, lesson = self._progress, self._lesson
        before = progress.rows[-1] if progress.rows else {"step": 0, "seconds": 0}
        row = {
            "epoch": progress.step / lesson.steps_per_epoch,
            "step": progress.step,
            "seconds": self._seconds(),
            "lr": self._trainer.learning_rate,
            "data_wait": self._waited / (self._seconds() - before["seconds"]),
        }
        row |= {
            name: x / (progress.step - before["step"]) for name, x in progress.loss_sums.items()
        }
        progress.loss_sums, self._waited = {}, 0.0
        if progress.finished or distributed.broadcast(self._may(self._validation)):
            with self._validation.timed():
                ranks.average_statistics(lesson.net)
                row |= lesson.validate()
                self._keep_if_best(row[self._recipe.metric])
        progress.rows.append(row)
        return row

    def _keep_if_best(self, score: float) -> None:
        best, sign = self._progress.best, 1 if self._recipe.higher_is_better else -1
        if not math.isfinite(score):
            raise self._divergence(f"the validation {self._recipe.metric} became {score}")
        if ranks.leads() and (best is None or sign * score >= sign * best):
            self._check_weights()
            self._lesson.net.save_parameters(self._folder.best)
            self._folder.write("predictions.png", lambda to: self._lesson.picture().save(to, "png"))
            self._progress.best = score

    def _save(self, is_last: bool = False) -> None:
        ranks.average_statistics(self._lesson.net)
        if not ranks.leads():
            return
        with self._saving.timed():
            self._check_weights()
            self._progress.seconds = self._seconds()
            if (rows := self._progress.rows) and (is_last or self._plotting.is_due()):
                with self._plotting.timed():
                    self._folder.write("curves.png", lambda to: plot_curves(rows, to))
            self._folder.save(self._lesson.net, self._trainer, self._progress)


@contextmanager
def _interrupts_held() -> Iterator[threading.Event]:
    """Ctrl-C sets the event, so that the step can end and be saved. A second one is not held."""
    interrupted = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return

    def hold(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, hold)
    try:
        yield interrupted
    except Exception as error:
        if interrupted.is_set():  # A terminal's Ctrl-C also ends a C compiler that is at work.
            raise KeyboardInterrupt from error
        raise
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
