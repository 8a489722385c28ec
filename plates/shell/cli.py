"""The commands and their options. Each hands over to a `Session`, which is imported only then."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import plates
from plates.shell.options import (
    Drawing,
    Given,
    Inference,
    Inputs,
    Latex,
    ModelPath,
    Plot,
    Printing,
    Seed,
    TableOutput,
    names_in,
    one_of,
    output,
    repeated,
    stated,
    with_groups,
)

if TYPE_CHECKING:
    from plates.shell.session import Session

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def run_command(arguments: Sequence[str] | None) -> int:
    from plates.shell import terminal

    terminal.prepare_streams()
    try:
        app(args=arguments, prog_name="plates")
    except SystemExit as stop:
        return int(stop.code or 0)
    except terminal.ReaderLeft:
        pass
    except Exception as error:
        terminal.complain(error)
        return 1
    return 0


def _command(function: Callable[..., None]) -> Callable[..., None]:
    return app.command()(with_groups(function))


def _session(model: Path | None, *groups: Any, **named: Any) -> "Session":
    from plates.shell.session import Session

    return Session(model, *groups, **named)


def _finish(succeeded: bool) -> None:
    raise typer.Exit(0 if succeeded else 1)


@app.callback(invoke_without_command=True)
def _program(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Write a model's story, see its plate diagram, query its posterior.

    With no command, start the REPL. To begin: plates examples coin, then plates run coin.plate
    """
    if version:
        typer.echo(f"plates {plates.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        repl(model=None, inputs=Inputs(), inference=Inference(), printing=Printing())


@_command
def run(
    model: ModelPath,
    inputs: Inputs,
    inference: Inference,
    printing: Printing,
    drawing: Drawing,
    out: Annotated[Path | None, output("The diagram; by default MODEL's name with .svg, here.")] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write everything as one HTML page.")
    ] = None,
    plot: Plot = None,
) -> None:
    """Draw the model and answer the queries in its file."""
    _finish(_session(model, inputs, inference, printing).run(out, drawing, report, plot))


@_command
def render(
    model: ModelPath,
    drawing: Drawing,
    inputs: Inputs,
    inference: Inference,
    printing: Printing,
    out: Annotated[Path | None, output("A .svg, .png, .pdf, .tex or .dot file; - for SVG on stdout.")] = None,
    given: Given = None,
) -> None:
    """Draw the model's diagram."""
    _session(model, inputs, inference, printing).render(out, drawing, ", ".join(given or ()))


@_command
def query(
    model: ModelPath,
    queries: Annotated[list[str], Argument(metavar="QUERY...", help='Such as "P(rain | grass = wet)".')],
    inputs: Inputs,
    inference: Inference,
    printing: Printing,
    out: TableOutput = None,
    plot: Plot = None,
) -> None:
    """Answer queries."""
    _session(model, inputs, inference, printing).query(queries, out, plot)


@_command
def explain(
    model: ModelPath,
    query: Annotated[str, Argument(metavar="QUERY")],
    inputs: Inputs,
    printing: Printing,
    order: Annotated[str, Option(metavar="A,B", help="Eliminate these variables first.")] = "",
    latex: Latex = False,
) -> None:
    """Derive a query's answer step by step."""
    _session(model, inputs, printing=printing).explain(query, names_in([order]), latex)


@_command
def sample(
    model: ModelPath,
    inputs: Inputs,
    inference: Inference,
    printing: Printing,
    out: TableOutput = None,
    given: Given = None,
    plot: Plot = None,
) -> None:
    """Draw from the posterior, 1000 times unless -n is given."""
    _session(model, inputs, inference, printing).sample(", ".join(given or ()), out, plot)


@_command
def simulate(
    model: ModelPath, inputs: Inputs, inference: Inference, printing: Printing, out: TableOutput = None
) -> None:
    """Make one synthetic data set, in the layout that --data reads."""
    if inference.draws is not None:
        raise typer.BadParameter("simulate makes one data set: size it with --set N=100, or use sample")
    _session(model, inputs, inference, printing).simulate(out)


@_command
def predict(
    model: ModelPath,
    target: Annotated[str, Argument(metavar="TARGET", help="The variable to predict.")],
    rows: Annotated[Path, Option(metavar="FILE", help="A table of new rows.", readable=False)],
    inputs: Inputs,
    inference: Inference,
    printing: Printing,
    out: TableOutput = None,
    plot: Plot = None,
) -> None:
    """Give a variable's posterior for each new row of a table."""
    _session(model, inputs, inference, printing).predict(target, rows, out, plot)


@_command
def fit(
    model: ModelPath,
    inputs: Inputs,
    printing: Printing,
    out: Annotated[Path | None, output("Save the fitted model, as .plate or in a network format.")] = None,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            callback=one_of("auto", "em", "alt-opt", "gradient"),
            help="auto (the default), em, alt-opt or gradient.",
        ),
    ] = None,
    restarts: Annotated[int | None, Option(min=1, metavar="N", help="How many starts to try.")] = None,
    max_iter: Annotated[int | None, Option(min=0, metavar="N", help="The most updates of a start.")] = None,
    tol: Annotated[
        float | None, Option(min=0, metavar="X", help="Stop at an improvement this small.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, or local to start a cluster.")
    ] = None,
    seed: Seed = None,
    plot: Plot = None,
) -> None:
    """Estimate the model's parameters from data."""
    options = stated(method=method, restarts=restarts, max_iter=max_iter, tol=tol, scheduler=scheduler)
    _session(model, inputs, Inference(seed=seed), printing).fit(out, plot, **options)


@_command
def learn(
    table: Annotated[Path, Argument(metavar="TABLE", help="A row for each case.", readable=False)],
    out: Annotated[Path | None, output("Save the model, as .plate or in a network format.")] = None,
    method: Annotated[
        str, Option(metavar="NAME", callback=one_of("hill-climb", "chow-liu"), help="hill-climb or chow-liu.")
    ] = "hill-climb",
    score: Annotated[
        str | None, Option(metavar="NAME", callback=one_of("bic", "bdeu"), help="bic (the default) or bdeu.")
    ] = None,
    require: Annotated[list[str] | None, repeated("--require", "EDGE", 'An edge to keep: "a -> b".')] = None,
    forbid: Annotated[list[str] | None, repeated("--forbid", "EDGE", "An edge to leave out.")] = None,
    max_parents: Annotated[int | None, Option(min=0, metavar="N", help="Of any one variable.")] = None,
    prior: Annotated[float | None, Option(min=0, metavar="X", help="Imaginary rows for each table.")] = None,
    columns: Annotated[list[str] | None, repeated("--columns", "A,B", "Use only these columns.")] = None,
    *,
    printing: Printing,
) -> None:
    """Learn a finite network, edges and tables, from a table."""
    options = stated(score=score, max_parents=max_parents, prior=prior, columns=names_in(columns) or None)
    edges = {"required": require or (), "forbidden": forbid or ()}
    _session(None, printing=printing).learn(table, out, method=method, **options, **edges)


@_command
def story(model: ModelPath, inputs: Inputs, printing: Printing, latex: Latex = False) -> None:
    """Tell the generative story and factorise the joint."""
    _session(model, inputs, printing=printing).story(latex)


@_command
def check(
    models: Annotated[list[Path], Argument(metavar="MODEL...", readable=False)],
    inputs: Inputs,
    printing: Printing,
) -> None:
    """Look for faults in models, their data and their queries."""
    _finish(_session(None, inputs, printing=printing).check(models))


@_command
def convert(
    model: Annotated[Path, Argument(metavar="IN", readable=False)],
    out: Annotated[Path, Argument(metavar="OUT", readable=False)],
    inputs: Inputs,
) -> None:
    """Convert between .plate, .bif, .xml, .net, .xdsl and .uai."""
    _session(model, inputs).save(out)


@_command
def watch(
    model: ModelPath,
    inputs: Inputs,
    inference: Inference,
    drawing: Drawing,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free one.")] = 0,
    browser: Annotated[bool, Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Show the model on a local page that refreshes on save."""
    from plates.shell.watch import Watcher, serve

    serve(Watcher(model, inputs, inference, drawing), port, browser)


@_command
def examples(
    names: Annotated[list[str] | None, Argument(metavar="[NAME...]", help="Those to copy, or all.")] = None,
    folder: Annotated[
        Path | None, Option("--output", "-o", metavar="FOLDER", help="Where to copy; here by default.")
    ] = None,
) -> None:
    """List the example models, or copy some."""
    from plates.shell.examples import copy_examples, list_examples

    if names or folder:
        copy_examples(names or ["all"], folder or Path())
    else:
        list_examples()


def repl(
    inputs: Inputs,
    inference: Inference,
    printing: Printing,
    model: Annotated[Path | None, Argument(metavar="[MODEL]", readable=False)] = None,
) -> None:
    """Build and question a model line by line."""
    from plates.shell.repl import Repl

    if model is None and (inputs.data or inputs.values or inputs.columns):
        raise typer.BadParameter("--data, --set and --columns need a MODEL")
    Repl(_session(model, inputs, inference, printing)).run()


_command(repl)
