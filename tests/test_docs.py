"""The manual's examples run: each page in its own folder and namespace, from top to bottom."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from zerogap.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.M | re.S)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
# zerogap, and what examples make its input with. Lines that install or build are not run.
PROGRAMS = re.compile(r"zerogap|(cat|cp|echo|gzip|head|printf|python) (?!-m (pip|venv))")
SHOWS_FAILURE = re.compile(r"^(zerogap: error|Not proved)", re.M)


def exit_code(command):
    if command.startswith("zerogap ") and not re.search(r"[|<>*$;&]", command):
        return main(shlex.split(command.replace("\\\n", ""), comments=True)[1:])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(["bash", "-c", command], env=os.environ | {"PATH": path}).returncode


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))  # Tracebacks name the page's line.
            exec(compile(padding + block[2], page, "exec"), namespace)
            continue
        for command, shown in COMMAND.findall(block[2]):
            if PROGRAMS.match(command):
                assert bool(exit_code(command)) == bool(SHOWS_FAILURE.search(shown)), command


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
    return anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "tests/README.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```$|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.M | re.S)
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(page, link)] == []
