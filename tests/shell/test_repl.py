import json
from pathlib import Path

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

import plates
from plates.shell.repl.prompt import ModelCompleter, typed_entries
from plates.shell.repl.repl import Repl
from plates.shell.session import Session


def answers(cli, lines, *arguments):
    result = cli("repl", *arguments, "--json", lines=lines)
    assert "error" not in result.err
    return [json.loads(line) for line in result.out.splitlines()]


def test_plain_plates_reads_a_pipe(cli):
    assert cli(lines="load coin.plate\nP(theta)\nquit\nP(theta)\n").out.count("Beta(9, 5)") == 1


def test_building_a_model_line_by_line(cli):
    lines = """# a coin
    theta ~ Beta(1, 1)
    plate n in N {

      observed x[n] ~ Bernoulli(theta)
    }
    observe x = [1, 1, ?, 0]
    theta
    theta ~ Beta(3, 1)
    theta
    undo
    observe x = [0]
    theta
    save mine.plate"""
    assert [list(found["params"].values()) for found in answers(cli, lines)] == [[3, 2], [5, 2], [1, 2]]
    assert plates.load("mine.plate").query("theta").params == {"a": 1, "b": 2}


def test_observe_forget_set_and_reload(cli):
    Path("my tosses.csv").write_text("x\n1\n1\n")
    steps = "observe my tosses.csv", "set alpha = 1, beta = 7", "observe x = [0]", "forget", "reload"
    found = answers(cli, "".join(f"{step}\ntheta\n" for step in steps), "coin.plate")
    assert [list(own["params"].values()) for own in found] == [[4, 2], [3, 7], [1, 8], [1, 7], [9, 5]]


def test_forgetting_one_of_two(cli):
    lines = "observe grass = wet, rain = yes\nforget rain\nrain\nforget\nP(rain | grass = wet)"
    first, second = answers(cli, lines, "sprinkler.plate")
    assert first["probs"] == pytest.approx(second["probs"]) and first["given"] == "grass = wet"


@pytest.mark.parametrize(
    "line",
    [
        "P(thta)", "P(theta", "y ~ Norml(0, 1)", "y ~ Normal(0,\n", "load none.plate", "load", "laod x", "set",
        "set nothing = 1", "observe x = [7]", "observe none.csv", "forget nothing", "sample many", "undo",
        "render --side", "render --depth x", "option seed -1", "option method magic", "save no/m.plate",
        "help nothing", "show nothing", "explain", "predict x", "\x1b[2J", "}",
    ],
)  # fmt: skip
def test_an_error_neither_ends_it_nor_loses_the_model(cli, line):
    result = cli("repl", "coin.plate", lines=f"{line}\ntheta\n")
    assert result.err.startswith("error: ") and "\x1b" not in result.err and "Beta(9, 5)" in result.out


def test_ctrl_c_during_work(cli, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(plates.Model, "story", interrupted)
    result = cli("repl", "coin.plate", lines="story\ntheta\n")
    assert "interrupted" in result.err and "Beta(9, 5)" in result.out


def test_a_variable_may_have_a_command_s_name(cli):
    [found] = answers(cli, "sample ~ Normal(1, 2)\nload : {a, b} ~ [1, 0]\nP(sample)")
    assert found["mean"] == 1


def test_the_other_commands(cli):
    lines = "help\nhelp fit\nshow z\nstory\nsample 3\nexplain P(z[0])\nrender h.png --view unrolled\noption\n"
    result = cli("repl", "hmm.plate", lines=lines + "fit --seed 0 --restarts 1\nquery P(z) -o z.csv")
    assert "error" not in result.err and "log likelihood" in result.out
    assert Path("h.png").exists() and Path("z.csv").exists()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("obs", ["observe", "observed"]),
        ("P(rain | gr", ["grass"]),
        ("P(rain | grass = ", ["wet", "dry"]),
        ("observe rain = y", ["yes"]),
        ("x ~ Bernou", ["Bernoulli"]),
        ("load coi", ["n.plate"]),
    ],
)
def test_completion(folder, typed, offered):
    completer = ModelCompleter(Repl(Session(Path("sprinkler.plate"))))
    assert [found.text for found in completer.get_completions(Document(typed), CompleteEvent())] == offered


def test_typing_several_lines_and_ctrl_c(folder, monkeypatch):
    monkeypatch.setenv("PLATES_HISTORY", "history")
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text("dropped\x03plate n in 2 {\rx[n] ~ Normal(0, 1)\r}\rP(x)\r\x04")
        entries = [entry for entry in typed_entries(Repl(Session(None))) if entry]
    assert entries == ["plate n in 2 {\nx[n] ~ Normal(0, 1)\n}", "P(x)"]
    assert "P(x)" in Path("history").read_text()
