"""The gate's own logic, with small scripts in the place of the programs that it runs."""

import pytest
from tools.emulated import needs_emulator

from tools import gpu_gate

YARDSTICK = """
import sys, time
graph = sys.argv[1]
if graph == "slow":
    time.sleep(60)
ending = "  WRONG" if graph == "wrong" else ""
print(f"  hybrid              2.00 ms   first call   1.00 s   peak 9 MB   error 1e-03{ending}")
if graph == "alone":
    sys.exit("  torch          did not run: no module named torch")
print("  torch               5.00 ms   first call   1.00 s   peak 9 MB   error 0e+00")
"""


@pytest.fixture
def gate(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu_gate, "find_card", lambda: "A card")

    def run(*arguments):
        common = ["--shared", str(tmp_path), "--results", str(tmp_path / "results.json")]
        status = gpu_gate.main([*arguments, *common])
        return status, capsys.readouterr().out.partition("A card:\n")[2]

    return run


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@needs_emulator
def test_the_emulator_is_refused():
    with pytest.raises(SystemExit, match="emulator"):
        gpu_gate.main(["detector"])


def test_parts_whose_files_are_absent_are_skipped_and_runs_add_up(gate):
    gate("conformance")
    status, table = gate("fp16")
    assert status == 0
    assert (table.count("skipped"), table.count("not run")) == (2, len(gpu_gate.PARTS) - 2)


@pytest.mark.parametrize(
    ("graph", "status", "cells"),
    [
        ("right", 0, "2.00 | 5.00 (2.50x) |  | agrees"),
        ("wrong", 1, " | 5.00 |  | FAILED (wrong result)"),
        ("alone", 0, "2.00 |  |  | unchecked: no peer ran"),
        ("slow", 1, " |  |  | FAILED (out of time)"),
    ],
)
def test_a_timing_counts_only_with_its_verdict(gate, tmp_path, graph, status, cells):
    write(tmp_path / "yardstick", {"run.py": YARDSTICK, f"graphs/{graph}-symbol.json": ""})
    found, table = gate("tf32", "--limit", "0.2" if graph == "slow" else "60")
    assert found == status
    assert f"| tf32 | {graph} | {cells} |" in table


def test_one_failing_group_fails_the_gate(gate, tmp_path):
    script = "import sys; bad = sys.argv[-1] == 'b'; print(f'{+bad} failed'); sys.exit(bad)"
    write(tmp_path / "conformance", {"run.py": script, "cases/a.jsonl": "", "cases/b.jsonl": ""})
    status, table = gate("conformance")
    assert status == 1
    assert "| 0 failed |" in table and "| FAILED (exit status 1): 1 failed |" in table


def test_an_interrupted_part_keeps_its_rows_and_is_not_green(gate, monkeypatch):
    def interrupted(options, deadline):
        yield gpu_gate.Row("first", "agrees")
        raise KeyboardInterrupt

    monkeypatch.setitem(gpu_gate.PARTS, "tests", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gate("tests")
    status, table = gate("fp16")
    assert status == 1
    assert "| tests | first |" in table and "cut short" in table


def test_results_from_another_card_are_refused(gate, monkeypatch):
    gate("fp16")
    monkeypatch.setattr(gpu_gate, "find_card", lambda: "Another")
    with pytest.raises(SystemExit, match="from A card, not from Another"):
        gate("fp16")
