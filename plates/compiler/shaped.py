"""Compiles a kernel, whose arrays have several axes, for their types and for the values of its `Size` arguments.

It adds to the language of `translate`: `len` and `shape`, subscripts on several axes, views such as `a[i]` and
`a[i, start:]`, and scratch arrays from `np.zeros`. Its `lanes` need no padding, as their last vector is narrower.
"""

from __future__ import annotations

import ast
import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plates.compiler import elementary
from plates.compiler.code import NUMBERS, Vector, module_text
from plates.compiler.machine import LANES, Module
from plates.compiler.translate import Translation, Typed, c_type

_CELLS = {"float64": "double", "int64": "i64", "int32": "i32", "bool": "i8"}
_WIDEST = 4 * LANES  # cells of a known length that are worked on at once


class _View(NamedTuple):
    """Of contiguous cells."""

    cell: str
    start: Typed
    shape: list[Typed]


def _widths(length: int) -> list[int]:
    """Of the vectors that cover it."""
    widths = [_WIDEST * (length >= _WIDEST), length & 2 * LANES, length & LANES, length % LANES]
    return [width for width in widths if width]


class _Shaped(Translation):
    _rounding = ""  # as the interpreter rounds

    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self._views: dict[str, _View] = {}
        self._sizes: dict[str, int] = {}
        self._scratch: list[Typed] = []
        self.parameters: dict[str, str] = {}
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                axes = [f"{name}.{axis}" for axis in range(value.ndim)]
                self.parameters |= {name: "Array"} | dict.fromkeys(axes, "int")
                start, *shape = (Typed(self.parameters[own], f"%{own}.given") for own in (name, *axes))
                self._views[name] = _View(_CELLS[value.dtype.name], start, shape)
            elif (kind := function.__annotations__[name]) == "Size":
                self._sizes[name] = int(value)
            else:
                self.parameters[name] = kind
        super().__init__(function, [], self.parameters)

    def _known(self, node: ast.expr) -> int | None:
        """The value of a sum or product of sizes."""
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return self._sizes.get(name)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as operator, right):
                if (a := self._known(left)) is not None and (b := self._known(right)) is not None:
                    return {ast.Add: a + b, ast.Sub: a - b, ast.Mult: a * b}[type(operator)]
        return None

    def _product(self, factors: Sequence[Typed]) -> Typed:
        total = Typed("int", "1")
        for factor in factors:
            total = self._made("int", f"mul nsw {total}, {factor.name}")
        return total

    def _zeros(self, sizes: Sequence[ast.expr]) -> _View:
        """A few cells go on the stack, from where the optimiser can move them to registers."""
        shape, cells = list(map(self._value, sizes)), math.prod(self._known(size) or 0 for size in sizes)
        if 0 < cells <= _WIDEST:
            start = Typed("Array", f"%scratch.{self.code.fresh()}")
            self.code.lines.insert(1, f"{start.name} = alloca [{cells} x double], align 64")
            self.code.do(f"store [{cells} x double] zeroinitializer, {start}")
            return _View("double", start, shape)
        self.code.declarations |= {"declare ptr @calloc(i64, i64)", "declare void @free(ptr)"}
        self._scratch.append(self._made("Array", f"call ptr @calloc({self._product(shape)}, i64 8)"))
        return _View("double", self._scratch[-1], shape)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(_, "zeros"), [size])):
                self._views[name] = self._zeros(getattr(size, "elts", [size]))
            case ast.Assign([ast.Name(name)], ast.Subscript() as part) if self._is_view(part):
                self._views[name] = self._view(part)[0]
            case ast.For(ast.Name() as index, ast.Call(ast.Name("lanes"), [size]), body):
                known = self._known(size)
                self._assign(index, Typed("lanes", "0"))
                for self._width in (LANES, 1) if known is None else _widths(known):
                    last = ast.BinOp(size, ast.Sub(), ast.Constant(self._width - 1))
                    self._loop(index, last, self._width, body)
            case _:
                super()._statement(node)

    def _return(self, value: Typed | None) -> None:
        for start in self._scratch:
            self.code.do(f"call void @free({start})")
        super()._return(value)

    def _is_view(self, node: ast.Subscript) -> bool:
        indices, view = getattr(node.slice, "elts", [node.slice]), self._views.get(ast.unparse(node.value))
        return view is not None and (len(indices) < len(view.shape) or isinstance(indices[-1], ast.Slice))

    def _view(self, node: ast.Subscript) -> tuple[_View, bool]:
        """Also whether its last subscript stands for lanes."""
        cell, start, shape = self._views[ast.unparse(node.value)]
        for part in getattr(node.slice, "elts", [node.slice]):
            index, (length, *shape) = self._value(getattr(part, "lower", part)), shape
            offset = self._product([index, *shape])
            start = self._made("Array", f"getelementptr inbounds {cell}, {start}, {offset}")
            if isinstance(part, ast.Slice):
                shape = [self._made("int", f"sub {length}, {index.name}"), *shape]
        return _View(cell, start, shape), index.kind == "lanes"

    def _place(self, node: ast.expr) -> Typed:
        if not isinstance(node, ast.Subscript):
            return super()._place(node)
        view, several = self._view(node)
        kind = self._vector if several else {"double": "float", "i64": "int"}.get(view.cell, view.cell)
        return Typed(kind, view.start.name)

    def _value(self, node: ast.expr) -> Typed:
        match node:
            case ast.Name(name) if name in self._sizes:
                return Typed("int", str(self._sizes[name]))
            case ast.Call(ast.Name("len"), [ast.Name(name)]):
                return self._views[name].shape[0]
            case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), ast.Constant(int(axis))):
                return self._views[name].shape[axis]
            case ast.Subscript() if (place := self._place(node)).kind in ("i8", "i32"):
                cell = self.code.once_more(f"load {place.kind}, ptr {place.name}")
                if place.kind == "i8":
                    return self._made("bool", f"icmp ne i8 {cell}, 0")
                return self._made("int", f"sext i32 {cell} to i64")
        return super()._value(node)

    def _mathematics(self, name: str, x: Typed) -> Typed:
        if x.kind == NUMBERS and name in ("exp", "log"):
            return Typed(NUMBERS, getattr(elementary, name)(Vector(self.code, x.name)).name)
        return super()._mathematics(name, x)


class CompiledKernel:
    """For arguments like these. Other threads run during a call."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        *names, _ = kinds = function.__annotations__
        translation = _Shaped(function, dict(zip(names, arguments, strict=True)))
        self._passed = [place for place, name in enumerate(names) if name in translation.parameters]
        self._module = Module(
            module_text([(translation.heading, translation.code)]), library=True, unrolled=True
        )
        types = map(c_type, (kinds["return"], *translation.parameters.values()))
        self._function = ctypes.CFUNCTYPE(*types)(self._module.address(f"kernel_{function.__name__}"))

    def __call__(self, *arguments: Any) -> Any:
        flat: list[Any] = []
        for value in map(arguments.__getitem__, self._passed):
            if isinstance(value, np.ndarray):
                assert value.flags.c_contiguous
                flat += [value.ctypes.data, *value.shape]
            else:
                flat.append(value)
        return self._function(*flat)
