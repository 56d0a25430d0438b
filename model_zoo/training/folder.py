"""A run's folder. `docs/zoo.md` describes the format.

Every file is replaced whole. A checkpoint's files are named after its step, and count only once
`progress.json` names that step, so a kill at any moment leaves one whole checkpoint.
"""

import csv
import io
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.training.recipe import Design
from model_zoo.training.settings import RunError, Settings

VERSION = 1
_FORMAT = "hybrid-zoo run"
_DESCRIPTION, _LOCK, _DRAFT = "run.json", ".lock", ".draft"


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0
    finished: bool = False
    best: float | None = None
    rows: list[dict[str, float]] = field(default_factory=list)  # Of `metrics.csv`.
    loss_sums: dict[str, float] = field(default_factory=dict)  # Since the last row.


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.best, self.last = self.path / "best.params", self.path / "last.params"
        self._checkpoints = self.path / "checkpoint"
        self._progress = self._checkpoints / "progress.json"

    def holds_a_run(self) -> bool:
        return (self.path / _DESCRIPTION).exists()

    def refuse_if_used(self) -> None:
        if self.holds_a_run():
            raise RunError(
                f"{self.path} holds a run. Add --resume to go on, or choose another --out"
            )
        if self.path.exists() and (
            not self.path.is_dir() or set(os.listdir(self.path)) - {_LOCK, _DRAFT}
        ):
            raise RunError(f"{self.path} is not an empty folder. Choose another --out")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / _LOCK, blocking=False).acquire()
        except filelock.Timeout:
            raise RunError(f"another process is training in {self.path}") from None
        with held:
            yield

    def write(self, name: str | Path, produce: Callable[[Path], object]) -> None:
        """`produce(draft)` writes a file, which then takes the place of `name`."""
        draft = self.path / _DRAFT
        produce(draft)
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        draft.replace(self.path / name)

    def _write_text(self, name: str | Path, text: str) -> None:
        self.write(name, lambda draft: draft.write_text(text, "utf-8", newline=""))

    def describe(self, settings: Settings, design: Design) -> None:
        content = {"format": _FORMAT, "version": VERSION, "settings": settings.given()}
        self._write_text(_DESCRIPTION, json.dumps(content | {"design": design}, indent=2))

    def description(self) -> tuple[Settings, Design]:
        if not self.holds_a_run():
            raise RunError(f"{self.path} is not a run: it has no {_DESCRIPTION}")
        with _reading(self.path / _DESCRIPTION) as content:
            kind, version = content["format"], content["version"]
            if (kind, version) == (_FORMAT, VERSION):
                return Settings(**content["settings"]), dict(content["design"])
        raise RunError(
            f"{self.path} is a {kind!r} of version {version!r}, and this release reads version "
            f"{VERSION}. Upgrade hybrid-nn"
        )

    def weights(self) -> Path:
        """The best, or the last if none has been validated yet."""
        if not (found := [path for path in (self.best, self.last) if path.exists()]):
            raise RunError(f"{self.path} has no weights yet. Go on training it with --resume")
        return found[0]

    def progress(self) -> Progress | None:
        if not self._progress.exists():
            return None
        with _reading(self._progress) as content:
            return Progress(**content)

    def save(self, net: nn.Block, trainer: mx.gluon.Trainer, progress: Progress) -> None:
        self._checkpoints.mkdir(exist_ok=True)
        weights, states = self.checkpoint_files(progress)
        net.save_parameters(weights)
        trainer.save_states(states)
        self.write(self.last.name, lambda draft: shutil.copyfile(weights, draft))
        self._write_text("metrics.csv", _as_csv(progress.rows))
        self._write_text(self._progress.relative_to(self.path), json.dumps(asdict(progress)))
        for path in set(self._checkpoints.iterdir()) - {weights, states, self._progress}:
            path.unlink()

    def checkpoint_files(self, progress: Progress) -> tuple[Path, Path]:
        stem = self._checkpoints / str(int(progress.step))
        return stem.with_suffix(".params"), stem.with_suffix(".states")


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        yield json.loads(path.read_bytes())
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise RunError(f"{path} is damaged ({type(error).__name__}: {error})") from None


def _as_csv(rows: list[dict[str, float]]) -> str:
    text = io.StringIO()
    columns = dict.fromkeys(["epoch", "step", "seconds", *(name for row in rows for name in row)])
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows({name: f"{value:.7g}" for name, value in row.items()} for row in rows)
    return text.getvalue()
