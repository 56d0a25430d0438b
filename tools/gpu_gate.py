"""The GPU gate: tests, conformance cases and timings on a real card, ending in one table.

    python tools/gpu_gate.py [PART ...] [--results FILE]

Each part runs alone, reports as it goes, and is stopped at `--limit`. With `--results`, rows are
kept in a file as they come, and the table also shows those of earlier runs on the same card. Only
what passes here counts as having run on a GPU.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PEERS = ("torch", "torch.compile")
WORKERS = min(os.cpu_count() or 1, 8)  # Each holds a CUDA context.


class Row(NamedTuple):
    work: str
    verdict: str  # It starts with FAILED if the gate is not green.
    milliseconds: dict[str, float] = {}  # noqa: RUF012  (never changed)


class Command:
    """A Python child, whose lines are printed as they are iterated over."""

    def __init__(self, arguments: Sequence[object], deadline: float) -> None:
        self._arguments, self._deadline = [sys.executable, *map(str, arguments)], deadline
        self.failure = ""

    def __iter__(self) -> Iterator[str]:
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        settings = {"HYBRID_STRICT": "1", "HYBRID_TEST_GPU": "real", "PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(
            self._arguments,
            cwd=ROOT,
            env=os.environ | settings | {"PYTHONPATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,  # So that its own children can be stopped with it.
        ) as child:

            def stop() -> None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)

            timer = threading.Timer(self._deadline - time.monotonic(), stop)
            timer.daemon = True
            timer.start()
            try:
                for line in child.stdout or ():
                    print(line, end="", flush=True)
                    yield line.rstrip()
                child.wait()
            finally:
                timer.cancel()
                if child.returncode is None:
                    stop()
        if child.returncode:
            is_late = time.monotonic() >= self._deadline
            self.failure = "out of time" if is_late else f"exit status {child.returncode}"


def _checked(work: str, command: Command) -> Row:
    """For a command whose last line is its summary."""
    last = ["", *filter(None, command)][-1].strip("= ")
    return Row(work, f"FAILED ({command.failure}): {last}" if command.failure else last)


def tests(options: argparse.Namespace, deadline: float) -> Iterator[Row]:
    spread = ["-n", WORKERS] if importlib.util.find_spec("xdist") else []
    pytest = ["-m", "pytest", "-q", "-k", "gpu", "--ignore=tests/tools", *spread]
    yield _checked("gpu(0)", Command([*pytest, *options.pytest], deadline))


def conformance(options: argparse.Namespace, deadline: float) -> Iterator[Row]:
    folder = options.shared / "conformance"
    if not (groups := sorted(path.stem for path in folder.glob("cases/*.jsonl"))):
        yield Row("", "skipped: the cases are absent")
        return

    def check(group: str) -> Row:
        arguments = [folder / "run.py", "--ctx", "gpu", "--group", group]
        return _checked(group, Command(arguments, deadline))

    with ThreadPoolExecutor(WORKERS) as pool:
        yield from pool.map(check, groups)


def yardstick(flags: str, options: argparse.Namespace, deadline: float) -> Iterator[Row]:
    folder, ending = options.shared / "yardstick", "-symbol.json"
    found = sorted(path.name.removesuffix(ending) for path in folder.glob(f"graphs/*{ending}"))
    if not found:
        yield Row("", "skipped: the graphs are absent")
        return
    for graph in options.graphs or found:
        command = Command([folder / "run.py", graph, "--gpu", *flags.split()], deadline)
        rows = [re.match(r" +(\S+) +([\d.]+) ms .*?(WRONG)?$", line) for line in command]
        times = {row[1]: float(row[2]) for row in rows if row and not row[3]}
        if "hybrid" not in times:
            is_wrong = any(row and row[1] == "hybrid" for row in rows)
            yield Row(graph, f"FAILED ({'wrong result' if is_wrong else command.failure})", times)
        elif times.keys().isdisjoint(PEERS):
            yield Row(graph, "unchecked: no peer ran", times)
        else:
            yield Row(graph, "agrees", times)


def detector(options: argparse.Namespace, deadline: float) -> Iterator[Row]:
    for precision in ("tf32", "fp16"):
        script = ROOT / "tools" / "benchmarks" / "detector_step.py"
        command = Command([script, "--precision", precision, *options.detector], deadline)
        row = _checked(precision, command)
        found = re.fullmatch(r"([\d.]+) ms, (.*)", row.verdict)
        yield Row(precision, found[2], {"hybrid": float(found[1])}) if found else row


PARTS: dict[str, Callable[[argparse.Namespace, float], Iterator[Row]]] = {
    "tests": tests,
    "conformance": conformance,
    "tf32": partial(yardstick, "--precision tf32"),
    "fp16": partial(yardstick, "--precision fp16"),
    "batch32": partial(yardstick, "--precision fp16 --batch 32"),
    "training": partial(yardstick, "--precision fp16 --batch 32 --train"),
    "detector": detector,
}


def find_card() -> str:
    sys.path.insert(0, str(ROOT))
    import hybrid as mx

    try:
        mx.nd.ones(1, ctx=mx.gpu())
    except mx.MXNetError as error:
        sys.exit(str(error))
    cupy = sys.modules["cupy"]
    name: str = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    if "emulator" in name:
        sys.exit("cupy is the emulator here; take it off PYTHONPATH")
    return f"{name}, CuPy {cupy.__version__}"


def table(card: str, results: dict[str, list[Row]]) -> str:
    lines = [["Part", "Work", "hybrid, ms", *(f"{peer}, ms" for peer in PEERS), "Result"]]
    lines.append(["---"] * len(lines[0]))
    for part in PARTS:
        for work, verdict, times in results.get(part) or [Row("", "not run")]:
            ours = times.get("hybrid")
            cells = [f"{ours:.2f}" if ours else ""]
            for theirs in map(times.get, PEERS):
                ratio = f" ({theirs / ours:.2f}x)" if theirs and ours else ""
                cells.append(f"{theirs:.2f}{ratio}" if theirs else "")
            lines.append([part, work, *cells, verdict.replace("|", "/")])
    return "\n".join([f"{card}:", "", *(f"| {' | '.join(line)} |" for line in lines)])


def _earlier(path: Path | None, card: str) -> dict[str, list[Row]]:
    if path is None or not path.exists():
        return {}
    try:
        kept = json.loads(path.read_text())
        if kept["card"] != card:
            sys.exit(f"{path} holds results from {kept['card']}, not from {card}")
        return {part: [Row(*row) for row in rows] for part, rows in kept["parts"].items()}
    except (ValueError, KeyError, TypeError):
        sys.exit(f"{path} is not a file of the gate's results")


def _keep(path: Path | None, card: str, results: dict[str, list[Row]]) -> None:
    if path is not None:
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps({"card": card, "parts": results}))
        draft.replace(path)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    shared = ROOT / "shared" if (ROOT / "shared").is_dir() else ROOT.parent / "shared"
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    add("--results", type=Path, metavar="FILE", help="keep rows here, across runs")
    add("--limit", type=float, default=570, metavar="SECONDS", help="for each part")
    add("--shared", type=Path, default=shared, help="the folder of conformance/ and yardstick/")
    add("--graphs", nargs="+", metavar="NAME", help="only these of the yardstick's")
    add("--pytest", type=str.split, default=[], metavar="'ARGUMENTS'", help="for the tests")
    add("--detector", type=str.split, default=[], metavar="'ARGUMENTS'", help="for its step")
    options = parser.parse_args(arguments)
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]}; choose from {', '.join(PARTS)}")
    options.shared = options.shared.resolve()
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options, card = _parse(arguments), find_card()
    results = _earlier(options.results, card)
    try:
        for part in options.parts or PARTS:
            print(f"\n== {part}, on {card}", flush=True)
            rows = results[part] = [Row("", "FAILED (cut short)")]  # Last, until the part ends.
            _keep(options.results, card, results)
            for row in PARTS[part](options, time.monotonic() + options.limit):
                print(f"== {part} {row.work}: {row.verdict}", flush=True)
                rows.insert(-1, row)
                _keep(options.results, card, results)
            rows.pop()
            _keep(options.results, card, results)
    finally:
        print(f"\n{table(card, results)}", flush=True)
    return int(any(row.verdict.startswith("FAILED") for rows in results.values() for row in rows))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # To print the table.
    sys.exit(main())
