"""What a model is made of, and the forms in which it is written out. `Model` adds the rest of the interface."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from plates.data import revising
from plates.data.bind import bind
from plates.data.binding.observations import Observation
from plates.data.bound import Bound
from plates.errors import FormatError
from plates.formats import is_network_file, write_network
from plates.graph.compile import compile_graph
from plates.language import syntax
from plates.language.printer import print_query
from plates.language.program import Program, summary
from plates.queries.compiled import CompiledModel
from plates.queries.grouped_vectors import with_vectors_as_plates
from plates.runtime.files import (
    format_suffix,
    real_path,
    with_line_ends_of,
    write_whole,
)

if TYPE_CHECKING:
    import networkx as nx


class StatedModel:
    """A checked program, the data that it was given, and the text that it came from."""

    def __init__(
        self,
        program: Program,
        observations: tuple[Observation, ...] = (),
        folder: Path | None = None,
        documents: tuple[syntax.Document, ...] = (),
    ) -> None:
        self.program = program
        self._observations, self._folder, self._documents = observations, folder, documents

    @cached_property
    def bound(self) -> Bound:
        """The program with its data. The file's own tables are read at first use, so that others can replace them."""
        return bind(self.program, self._observations, self._folder)

    @cached_property
    def _compiled(self) -> CompiledModel:
        """For inference, which unlike drawing or simulating needs the data to be what its tables meant."""
        if self.bound.lacking:
            raise self.bound.lacking
        return CompiledModel(with_vectors_as_plates(self.bound, finite=True))

    @cached_property
    def _by_rows(self) -> CompiledModel:
        """For work on rows, to which a finite vector must not look like one more plate."""
        restated = self._compiled.bound is not self.bound
        return CompiledModel(with_vectors_as_plates(self.bound)) if restated else self._compiled

    def _require_held(self, work: str) -> None:
        if self.bound.stream is not None:
            from plates.data.streaming.stream import too_large

            raise too_large(self.bound.stream.stored, f"{work} needs every row at once")

    @property
    def queries(self) -> list[str]:
        """Those that the model's own text asks."""
        return [print_query(item) for item in self.program.statements if isinstance(item, syntax.Query)]

    def story(self, latex: bool = False) -> str:
        """The generative story in sentences, and the joint's factorisation."""
        from plates.answers.story import Story
        from plates.language.writing.story import story

        return story(self.program, latex=True) if latex else Story.of(self.program)

    def factor_graph(self, unroll: bool = False) -> nx.Graph:
        """With its plates symbolic, or expanded into a node for each element."""
        from plates.evaluation import unroll as unrolling

        if not unroll:
            return compile_graph(self.program)
        self._require_held("unrolling")
        return unrolling.unroll(self.bound)

    @property
    def text(self) -> str:
        """As it was written, but for the statements that have changed since."""
        from plates.language.writing.rewriting import rewritten

        return rewritten(self._documents, self.program.statements)

    def saved_text(self, home: Path, *, tables: bool = False) -> str:
        """What `save` writes to a `.plate` file in the folder `home`."""
        from plates.language.writing.rewriting import rewritten

        observations = [item for item in self._observations if tables or not item.path]
        kept = revising.with_observed_files(self.program, observations, self._folder)
        return rewritten(self._documents, revising.relocated(kept, self._folder, home))

    @property
    def data_files(self) -> list[Path]:
        """Those that the model's text names, and those observed."""
        observed = [item.path for item in self._observations if item.path]
        return [*revising.own_files(self.program, self._folder), *observed]

    @property
    def summary(self) -> str:
        """Such as "2 random variables, 1 plate"."""
        return summary(self.program)

    def save(self, path: str | Path, *, tables: bool = False) -> None:
        """As `.plate` text or in a network format, by the path's suffix.

        With `tables`, the text names the observed table files in place of the data that they replaced."""
        if is_network_file(path):
            from plates.queries.exporting import as_network

            write_network(as_network(self._compiled), path)
        elif format_suffix(path) == ".plate":
            text = self.saved_text(real_path(Path(path).parent), tables=tables)
            write_whole(path, with_line_ends_of(path, text))
        else:
            raise FormatError(
                f"cannot write {path}: a model is saved as .plate, .bif, .xml, .net, .xdsl or .uai"
            )
