"""Every snippet of the README and the manual runs. A page's snippets share one empty folder, in order."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import plates
from plates import limits

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)(?: ([^\n]+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHOWN_ONLY = {"text", "sh", "latex"}  # output, and commands that install, test or measure the project


def run(arguments, typed=None):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-m", *arguments], input=typed, capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, f"{shlex.join(arguments)}\n{done.stderr}"
    return done.stdout + done.stderr


def assert_shown(shown, printed):
    """A page may leave lines out, and marks a line that it shortens, or that varies, with …"""
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    for line in shown:
        assert "…" in line or not line.strip() or " ".join(line.split()) in lines, (
            f"{line!r} is not in:\n{printed}"
        )


def run_console(text):
    for entry in re.split(r"^\$ ", text.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        assert_shown(shown, run(shlex.split(command, comments=True)))


def run_repl(text):
    prompt = re.compile(r"plates> | +\.\.\. ")
    typed = [prompt.sub("", line, count=1) for line in text.splitlines() if prompt.match(line)]
    assert_shown(
        [line for line in text.splitlines() if not prompt.match(line)], run(["plates"], "\n".join(typed))
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, file_name, text in FENCE.findall(page.read_text()):
        if file_name:
            Path(file_name).write_text(text)
        if language == "plate":
            plates.parse(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "console":
            run_console(text)
        elif language == "repl":
            run_repl(text)
        else:
            assert file_name or language in SHOWN_ONLY, f"mark this block's language:\n{text}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:\s]+)(?:#[^)]*)?\)", FENCE.sub("", page.read_text())):
        assert (page.parent / target).exists(), target


def test_every_limit_is_stated():
    page = (ROOT / "docs" / "limits.md").read_text()
    assert [name for name in vars(limits) if not name.startswith("_") and f"`{name}`" not in page] == []
