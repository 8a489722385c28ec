"""The commands and their options. Each hands over to a `Session`, which is imported only then."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import Choice, FloatRange, argument, option

import plates
from plates.shell import options as shared
from plates.shell import terminal
from plates.shell.options import PATH, Drawing, Inference, Inputs, Printing, stated

if TYPE_CHECKING:
    from plates.shell.session import Session

_INTERRUPTED = 130


def run_command(arguments: Sequence[str] | None) -> int:
    terminal.prepare_streams()
    try:
        return int(program.main(arguments, "plates", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return _INTERRUPTED
    except terminal.ReaderLeft:
        return 0
    except Exception as error:
        terminal.complain(error)
        return 1


def _session(model: Path | None = None, **groups: Any) -> Session:
    from plates.shell.session import Session

    return Session(model, **groups)


def _finish(succeeded: bool) -> None:
    click.get_current_context().exit(0 if succeeded else 1)


@click.group(
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(plates.__version__, message="plates %(version)s")
@click.pass_context
def program(context: click.Context) -> None:
    """Write a model's story, see its plate diagram, query its posterior.

    \b
    With no command, start the REPL. To try an example:
      plates examples coin
      plates run coin.plate
    """
    if context.invoked_subcommand is None:
        with repl.make_context("repl", [], context) as own:
            repl.invoke(own)


@program.command()
@shared.model
@shared.output("The diagram; by default MODEL's name with .svg, in this folder.")
@shared.file("--report", "Also write everything as one HTML page.")
@shared.plot
@shared.inputs
@shared.inference
@shared.printing
@shared.drawing
def run(out: Path | None, report: Path | None, plot: Path | None, drawing: Drawing, **opened: Any) -> None:
    """Draw the model and answer the queries in its file."""
    _finish(_session(**opened).run(out, drawing, report, plot))


@program.command()
@shared.model
@shared.output("A .svg, .png, .pdf, .tex or .dot file; - prints SVG.")
@shared.drawing
@shared.given
@shared.inputs
@shared.inference
@shared.printing
def render(out: Path | None, drawing: Drawing, given: Sequence[str], **opened: Any) -> None:
    """Draw the model's diagram."""
    _session(**opened).render(out, drawing, ", ".join(given))


@program.command()
@shared.model
@argument("queries", metavar="QUERY...", nargs=-1, required=True)
@shared.table_output
@shared.plot
@shared.scheduler
@shared.inputs
@shared.inference
@shared.printing
def query(
    queries: Sequence[str], out: Path | None, plot: Path | None, scheduler: str | None, **opened: Any
) -> None:
    """Answer queries, such as "P(rain | grass = wet)"."""
    _session(**opened).query(queries, out, plot, scheduler)


@program.command()
@shared.model
@argument("query")
@shared.repeated("--order", "A,B", "Eliminate these variables first.")
@shared.latex
@shared.flag("--slides", "Write Beamer slides.")
@shared.output("Write to a .txt file, an .html page, or a .tex document that pdflatex compiles.")
@shared.inputs
@shared.printing
def explain(
    query: str, order: Sequence[str], latex: bool, slides: bool, out: Path | None, **opened: Any
) -> None:
    """Derive a query's answer, or "fit()", step by step."""
    _session(**opened).explain(query, order, latex, out, slides)


@program.command()
@shared.model
@shared.given
@shared.table_output
@shared.plot
@shared.inputs
@shared.inference
@shared.printing
def sample(given: Sequence[str], out: Path | None, plot: Path | None, **opened: Any) -> None:
    """Draw from the posterior, 1000 times unless -n is given."""
    _session(**opened).sample(", ".join(given), out, plot)


@program.command()
@shared.model
@shared.flag("--prior", "Draw from the prior although there is data.")
@shared.table_output
@shared.plot
@shared.inputs
@shared.inference
@shared.printing
def simulate(prior: bool, out: Path | None, plot: Path | None, **opened: Any) -> None:
    """Make a data set that --data reads, or with -n many, to set beside the data."""
    _session(**opened).simulate(out, plot, prior)


@program.command()
@shared.model
@argument("others", metavar="MODEL...", type=PATH, nargs=-1, required=True)
@shared.table_output
@shared.plot
@shared.inputs
@shared.inference
@shared.printing
def compare(others: Sequence[Path], out: Path | None, plot: Path | None, **opened: Any) -> None:
    """Rank models by how well they predict a left-out row."""
    _session(**opened).compare(others, out, plot)


@program.command()
@shared.model
@argument("target")
@shared.file("--rows", "A table of new rows.", required=True)
@shared.table_output
@shared.plot
@shared.scheduler
@shared.inputs
@shared.inference
@shared.printing
def predict(
    target: str, rows: Path, out: Path | None, plot: Path | None, scheduler: str | None, **opened: Any
) -> None:
    """Give a variable's posterior for each new row of a table."""
    _session(**opened).predict(target, rows, out, plot, scheduler)


@program.command()
@shared.model
@shared.model_output
@shared.plot
@shared.file("--plot-updates", "Plot a mixture after each of the first updates.")
@shared.file("--report", "Also write the fit and the fitted model's answers as one HTML page.")
@option(
    "--method",
    type=Choice(["auto", "em", "alt-opt", "gradient", "laplace", "variational", "sampling"]),
    help="auto is the fastest route.",
)
@shared.whole("--restarts", 1, "How many starts to try.")
@shared.whole("--max-iter", 0, "The most updates of one start.")
@option("--tol", type=FloatRange(0), metavar="X", help="Stop at an improvement this small.")
@shared.scheduler
@shared.seed
@shared.inputs
@shared.printing
def fit(model: Path, inputs: Inputs, printing: Printing, **options: Any) -> None:
    """Estimate the model's parameters from data."""
    _session(model, inputs=inputs, printing=printing).fit(**stated(**options))


@program.command()
@argument("table", type=PATH)
@shared.model_output
@option("--method", type=Choice(["hill-climb", "chow-liu"]), help="chow-liu finds the best tree.")
@option("--score", type=Choice(["bic", "bdeu"]), help="What hill climbing improves; bic by default.")
@shared.repeated("--require required", "EDGE", 'An edge to have: "a -> b".')
@shared.repeated("--forbid forbidden", "EDGE", "An edge to leave out.")
@shared.whole("--max-parents", 0, "Of any one variable.")
@option("--prior", type=FloatRange(0), metavar="X", help="Imaginary rows for each table; 1 by default.")
@shared.repeated("--columns", "A,B", "Use only these columns.")
@shared.repeated("--ranges", "[NAME=]N", "Cut numeric columns into N ranges, or one at NAME=[30,60].")
@shared.file("--like", "Keep this network's states and edges, and estimate only its tables.")
@shared.printing
def learn(table: Path, out: Path | None, printing: Printing, **options: Any) -> None:
    """Learn a finite network, edges and tables, from a table."""
    _session(printing=printing).learn(
        table, out, **{key: own for key, own in stated(**options).items() if own != ()}
    )


@program.command()
@shared.model
@shared.latex
@shared.text_output
@shared.inputs
@shared.printing
def story(latex: bool, out: Path | None, **opened: Any) -> None:
    """Tell the generative story and factorise the joint."""
    _session(**opened).story(latex, out)


@program.command()
@argument("models", metavar="MODEL...", type=PATH, nargs=-1, required=True)
@shared.inputs
@shared.printing
def check(models: Sequence[Path], **groups: Any) -> None:
    """Look for faults in models, their data and their queries."""
    _finish(_session(**groups).check(models))


@program.command()
@argument("model", metavar="IN", type=PATH)
@argument("out", type=PATH)
@shared.inputs
def convert(out: Path, **opened: Any) -> None:
    """Convert between .plate, .bif, .xml, .net, .xdsl and .uai."""
    _session(**opened).save(out)


@program.command()
@shared.model
@shared.whole("--port", 0, "Any free one by default.", 65535)
@option("--open", "browser", is_flag=True, help="Open the page in a browser.")
@shared.inputs
@shared.inference
@shared.drawing
def watch(
    model: Path, port: int | None, browser: bool, inputs: Inputs, inference: Inference, drawing: Drawing
) -> None:
    """Explore the model on a local page, which follows its file."""
    from plates.shell.page.explorer import Explorer
    from plates.shell.page.server import serve

    serve(Explorer(model, inputs, inference, drawing), port or 0, browser)


@program.command()
@argument("names", metavar="[NAME...|all]", nargs=-1)
@option("-o", "--output", "folder", type=PATH, metavar="FOLDER", help="Where to copy; here by default.")
def examples(names: Sequence[str], folder: Path | None) -> None:
    """List the example models, or copy some."""
    from plates.shell.examples import copy_examples, list_examples

    if names or folder:
        copy_examples(names or ["all"], folder or Path())
    else:
        list_examples()


@program.command()
@argument("model", type=PATH, required=False)
@shared.inputs
@shared.inference
@shared.printing
def repl(model: Path | None, inputs: Inputs, **groups: Any) -> None:
    """Build and question a model line by line."""
    from plates.shell.repl.repl import Repl

    if model is None and (inputs.data or inputs.values or inputs.columns):
        raise click.UsageError("--data, --set and --columns need a MODEL")
    Repl(_session(model, inputs=inputs, **groups)).run()
