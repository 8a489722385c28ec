"""No output destroys another file."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import plates
from plates.errors import FormatError
from plates.shell.repl.repl import Repl
from plates.shell.session import Session

TWO_TABLES = "query", "hmm.plate", "P(z)", "P(z[0])"


@pytest.mark.skipif(sys.platform == "win32", reason="it has no /dev/stdout")
@pytest.mark.parametrize(
    "output",
    [
        "/dev/stdout >> log",
        "/dev/stderr 2>> log",
        "/dev/fd/3 3>> log",
        "link >> log",
        "/dev/stdout | cat >> log",
    ],
)
def test_a_log_behind_a_descriptor_is_appended_to(folder, output):
    Path("log").write_text("earlier\n")
    Path("link").symlink_to("/dev/stdout")
    command = shlex.join([sys.executable, "-m", "plates", *TWO_TABLES])
    environment = os.environ | {"PYTHONPATH": str(Path(plates.__file__).parents[1])}
    subprocess.run(f"{command} -o {output}", shell=True, check=True, env=environment)
    log = Path("log").read_text()
    assert log.startswith("earlier\n") and "t,z,P(0),P(1)\n" in log
    assert not Path("link-2").exists() and not Path("/dev/stdout-2").exists()


@pytest.mark.parametrize(
    "command",
    [
        "run coin.plate --report hmm.plate",
        "run coin.plate --report paper.pdf",
        "run coin.plate --report Makefile",
        "run coin.plate --report -",
        "run coin.plate -o hmm.plate",
        "query coin.plate theta -o hmm.plate",
        "query coin.plate theta --plot hmm.plate",
        "query coin.plate theta -o link.csv",
        "query coin.plate theta --data rows.csv -o rows.csv",
        "query hmm.plate P(z) P(z[0]) -o rows.csv.gz",
        "query hmm.plate P(z) P(z[0]) -o own.csv",
        "predict coin.plate x --rows rows.csv -o rows.csv",
        "story coin.plate -o hmm.plate",
        "convert coin.plate rows.csv",
        "convert coin.plate coin.plate",
        "render coin.plate",
    ],
)
def test_a_refused_output_leaves_every_file(cli, command):
    Path("rows.csv").write_text("x\n1\n")
    for name in "paper.pdf", "Makefile", "own-2.csv", "rows-2.csv.gz":
        Path(name).write_text("mine\n1\n")
    Path("link.csv").symlink_to("hmm.plate")
    if command.startswith("render"):
        Path("coin.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"><circle r="1"/></svg>')
    before = {path: path.read_bytes() for path in Path().iterdir()}
    cli(*command.split(), status=1)
    assert {path: path.read_bytes() for path in before} == before and not Path("-").exists()


def test_a_command_may_replace_its_own_earlier_outputs(cli):
    for _ in range(2):
        assert "wrote out-2.csv" in cli(*TWO_TABLES, "-o", "out.csv").err
        assert "wrote coin.svg" in cli("run", "coin.plate", "--report", "coin.html").err


def test_a_read_only_file_is_not_replaced(folder, monkeypatch):
    Path("hmm.plate").chmod(0o444)
    if os.access("hmm.plate", os.W_OK):  # as the superuser
        monkeypatch.setattr(os, "access", lambda path, mode: bool(os.stat(path).st_mode & 0o200))
    with pytest.raises(FormatError, match="read-only"):
        plates.load("coin.plate").save("hmm.plate")


def test_predictions_do_not_replace_their_rows(folder):
    Path("rows.csv").write_text("x\n1\n")
    with pytest.raises(FormatError, match="an input"):
        plates.load("coin.plate").write_predictions("x", "rows.csv", "rows.csv")


def test_the_repl_replaces_a_loaded_network_only_if_that_loses_nothing(cli):
    cli("convert", "sprinkler.plate", "net.bif")
    assert "wrote net.bif" in cli("repl", "net.bif", lines="save net.bif").err
    Path("net.bif").write_text(text := "// From the survey.\n" + Path("net.bif").read_text())
    assert "would lose" in cli("repl", "net.bif", lines="save net.bif").err
    assert Path("net.bif").read_text() == text


def test_the_repl_does_not_save_over_an_editor_s_changes(folder, capsys):
    repl = Repl(Session(Path("coin.plate")))
    for entry in "save coin.plate", "set alpha = 3", "save coin.plate":
        repl.execute(entry)
    assert "error" not in capsys.readouterr().err
    Path("coin.plate").write_text(edited := Path("coin.plate").read_text() + "# From the editor.\n")
    repl.execute("save coin.plate")
    assert "has been edited" in capsys.readouterr().err and Path("coin.plate").read_text() == edited
