"""Runs the examples of each page that says they are tested."""

import re
from pathlib import Path

import pytest

MARK = "<!-- examples are tested -->"
DOCS = Path(__file__).parent.parent / "docs"
PAGES = [page for page in sorted(DOCS.glob("*.md")) if page.read_text("utf-8").startswith(MARK)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    examples = list(re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    assert examples
    names = {"__name__": page.stem}
    for example in examples:
        # Blank lines in front make a traceback show the page's own line numbers.
        source = "\n" * text.count("\n", 0, example.start(1)) + example[1]
        exec(compile(source, page, "exec"), names)
