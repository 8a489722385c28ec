"""Compiles a plain Python function of numbers and flat arrays, and the functions that it calls.

Numba would do this too, but takes longer to load than most posteriors take to draw. The language is small: `if`,
`while`, `for` over `range` or `lanes`, `break`, arithmetic, indexing, and `array[start:]`. Annotations give the types.
"""

from __future__ import annotations

import ast
import ctypes
import inspect
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from plates.native.code import NUMBERS, SUFFIX, Code, literal, module_text
from plates.native.machine import LANES, Module

_TYPES = {"int": "i64", "float": "double", "None": "void", "lanes": "i64"}  # all others are pointers
_CELLS = {"Array": "float", "Indices": "int"}
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_WHOLE_ARITHMETIC = {ast.FloorDiv: "sdiv", ast.Mod: "srem", ast.LShift: "shl"}  # of numbers from zero up
_RELATIONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq"}
_MATHEMATICS: dict[Any, str] = {np.exp: "exp", np.log: "log", np.sqrt: "sqrt", abs: "fabs"}


def lanes(size: int) -> list[slice]:
    """The cells of a padded vector, as many at a time as can be."""
    return [slice(size)]


def lane_zeros() -> float:
    """The start of a sum over `lanes`."""
    return 0.0


def across(sums: float) -> float:
    """The end of such a sum."""
    return float(np.sum(sums))


class _Typed(NamedTuple):
    kind: str  # an annotation, "bool", "vector", or "lanes" for the index of one
    name: str

    def __str__(self) -> str:
        return f"{_type(self.kind)} {self.name}"


def _type(kind: str) -> str:
    return (_TYPES | {"bool": "i1", "vector": NUMBERS}).get(kind, "ptr")


@cache
def _definitions(module: Any) -> dict[str, ast.FunctionDef]:
    return {
        node.name: node for node in ast.parse(inspect.getsource(module)).body if type(node) is ast.FunctionDef
    }


class _Translation:
    """Each variable is a slot on the stack, which LLVM then turns into registers."""

    def __init__(self, function: Callable[..., Any], called: list[Callable[..., Any]]) -> None:
        self._globals, self._called, self.code = function.__globals__, called, Code()
        *parameters, (_, self._result) = function.__annotations__.items()
        self._slots: dict[str, _Typed] = {}
        self._exits: list[str] = []  # of the loops that are open
        for name, kind in parameters:
            self._assign(ast.Name(name), _Typed(kind, f"%{name}.given"))
        self._block(_definitions(inspect.getmodule(function))[function.__name__].body)
        self.code.do("ret void" if self._result == "None" else "unreachable")
        listed = ", ".join(f"{_type(kind)} %{name}.given" for name, kind in parameters)
        self.heading = f"{_type(self._result)} @kernel_{function.__name__}({listed})"

    def _made(self, kind: str, instruction: str) -> _Typed:
        if kind != "None":
            return _Typed(kind, self.code.once_more(instruction))
        self.code.do(instruction)
        return _Typed(kind, "")

    # Statements.

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _leave(self, instruction: str, next_block: str = "") -> None:
        self.code.do(instruction)
        self.code.begin(next_block or self.code.fresh())

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()):  # a docstring
                pass
            case ast.Expr(value):
                self._value(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, found in zip(targets, list(map(self._value, values)), strict=True):
                    self._assign(target, found)
            case ast.Assign([target], value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, operator, value):
                self._assign(target, self._value(ast.BinOp(target, operator, value)))
            case ast.Return(ast.expr() as value):
                self._leave(f"ret {self._as(self._result, self._value(value))}")
            case ast.Break():
                self._leave(f"br label %{self._exits[-1]}")
            case ast.If(test, body, otherwise):
                yes, no, after = (self.code.fresh() for _ in range(3))
                self._leave(f"br {self._value(test)}, label %{yes}, label %{no}", yes)
                self._block(body)
                self._leave(f"br label %{after}", no)
                self._block(otherwise)
                self._leave(f"br label %{after}", after)
            case ast.While(test, body):
                head, inside, after = (self.code.fresh() for _ in range(3))
                self._leave(f"br label %{head}", head)
                self._leave(f"br {self._value(test)}, label %{inside}, label %{after}", inside)
                self._exits.append(after)
                self._block(body)
                self._leave(f"br label %{head}", self._exits.pop())
            case ast.For(
                ast.Name() as index, ast.Call(ast.Name("range" | "lanes" as kind), [*start, stop]), body
            ):
                first = self._value(start[0]).name if start else "0"
                self._assign(index, _Typed("int" if kind == "range" else kind, first))
                step = ast.AugAssign(index, ast.Add(), ast.Constant(1 if kind == "range" else LANES))
                self._statement(ast.While(ast.Compare(index, [ast.Lt()], [stop]), [*body, step], []))
            case _:
                raise NotImplementedError(ast.unparse(node))

    def _assign(self, target: ast.expr, value: _Typed) -> None:
        if isinstance(target, ast.Name) and target.id not in self._slots:
            self._slots[target.id] = _Typed(value.kind, f"%{target.id}.slot")
            self.code.lines.insert(1, f"%{target.id}.slot = alloca {_type(value.kind)}")
        place = self._place(target)
        self.code.do(f"store {self._as(place.kind, value)}, ptr {place.name}, align 8")

    def _place(self, node: ast.expr) -> _Typed:
        """What is stored there, and its address."""
        if isinstance(node, ast.Name):
            return self._slots[node.id]
        assert isinstance(node, ast.Subscript)
        array, index = self._value(node.value), self._value(getattr(node.slice, "lower", node.slice))
        kind = "vector" if index.kind == "lanes" else _CELLS[array.kind]
        return self._made(kind, f"getelementptr double, {array}, {index}")

    # Expressions.

    def _as(self, kind: str, value: _Typed) -> _Typed:
        if value.kind == "int" and kind in ("float", "vector"):
            value = self._made("float", f"sitofp {value} to double")
        if value.kind == "float" and kind == "vector":
            self.code.written.clear()  # what another block wrote may not have run
            return _Typed(kind, self.code.spread(value.name).name)
        return value

    def _alike(self, *nodes: ast.expr, least: str = "int") -> list[_Typed]:
        values = list(map(self._value, nodes))
        kind = max([least, *(value.kind for value in values)], key=["int", "lanes", "float", "vector"].index)
        return [self._as(kind, value) for value in values]

    def _global(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._global(node.value), node.attr)
        assert isinstance(node, ast.Name)
        return (self._globals["__builtins__"] | self._globals)[node.id]

    def _value(self, node: ast.expr) -> _Typed:
        match node:
            case ast.Constant(int(number)):
                return _Typed("int", str(number))
            case ast.Constant(float(number)):
                return _Typed("float", literal(number))
            case ast.Name() | ast.Attribute() if getattr(node, "id", None) not in self._slots:
                return self._value(ast.Constant(self._global(node)))
            case ast.Subscript(array, ast.Slice()):
                return _Typed(self._value(array).kind, self._place(node).name)
            case ast.Name() | ast.Subscript():
                place = self._place(node)
                return self._made(place.kind, f"load {_type(place.kind)}, ptr {place.name}, align 8")
            case ast.UnaryOp(ast.USub(), operand):
                return self._value(ast.BinOp(operand, ast.Mult(), ast.Constant(-1)))
            case ast.UnaryOp(ast.Not(), operand):
                return self._made("bool", f"xor {self._value(operand)}, true")
            case ast.BinOp(left, operator, right):
                a, b = self._alike(left, right, least="float" if type(operator) is ast.Div else "int")
                name = (_ARITHMETIC | _WHOLE_ARITHMETIC)[type(operator)]
                return self._made(
                    a.kind, f"{name if _type(a.kind) == 'i64' else f'f{name} contract'} {a}, {b.name}"
                )
            case ast.Compare(left, [relation], [right]):
                (a, b), name = self._alike(left, right), _RELATIONS[type(relation)]
                test = "fcmp o" if a.kind == "float" else "icmp " if name == "eq" else "icmp s"
                return self._made("bool", f"{test}{name} {a}, {b.name}")
            case ast.BoolOp(operator, operands):  # every operand is evaluated, here and in a choice
                name = type(operator).__name__.lower()
                return reduce(
                    lambda a, b: self._made("bool", f"{name} {a}, {b.name}"), map(self._value, operands)
                )
            case ast.IfExp(test, then, otherwise):
                a, b = self._alike(then, otherwise)
                return self._made(a.kind, f"select {self._value(test)}, {a}, {b}")
            case ast.Call(ast.Name(name), arguments) if name in self._slots:
                listed = ", ".join(str(self._value(argument)) for argument in arguments)
                return self._made("None", f"call void {self._value(ast.Name(name)).name}({listed})")
            case ast.Call(function, arguments):
                return self._call(self._global(function), arguments)
        raise NotImplementedError(ast.unparse(node))

    def _call(self, function: Any, arguments: Sequence[ast.expr]) -> _Typed:
        self.code.written.clear()
        if function in (min, max):
            relation = ast.Lt() if function is min else ast.Gt()
            a, b = self._alike(*arguments)
            for name, value in ("first.", a), ("second.", b):  # so that each is evaluated once
                self._assign(ast.Name(name + a.kind), value)
            first, second = ast.Name("first." + a.kind), ast.Name("second." + a.kind)
            return self._value(ast.IfExp(ast.Compare(second, [relation], [first]), second, first))
        if function is lane_zeros:
            return _Typed("vector", "zeroinitializer")
        if function is across:
            sums = self._value(arguments[0])
            self.code.declarations.add(f"declare double @llvm.vector.reduce.fadd.{SUFFIX}(double, {NUMBERS})")
            return self._made(
                "float", f"call reassoc double @llvm.vector.reduce.fadd.{SUFFIX}(double -0.0, {sums})"
            )
        if function in _MATHEMATICS:
            (x,) = self._alike(*arguments, least="float")
            return _Typed(
                "float", self.code.builtin(f"{_MATHEMATICS[function]}.f64", "double", ("double", x.name))
            )
        if function not in self._called:
            self._called.append(function)
        *kinds, result = function.__annotations__.values()
        listed = ", ".join(
            str(self._as(kind, self._value(own))) for kind, own in zip(kinds, arguments, strict=True)
        )
        return self._made(result, f"call {_type(result)} @kernel_{function.__name__}({listed})")


class Compiled:
    """Called with contiguous arrays, numbers and addresses. Other threads run meanwhile."""

    def __init__(self, function: Callable[..., Any]) -> None:
        called = [function]
        translations = [_Translation(own, called) for own in called]  # the list grows as calls are met
        headings = [("internal " if place else "") + own.heading for place, own in enumerate(translations)]
        self._module = Module(
            module_text(zip(headings, (own.code for own in translations), strict=True)), library=True
        )
        self.address = self._module.address(f"kernel_{function.__name__}")
        kinds: dict[str, Any] = {"int": ctypes.c_int64, "float": ctypes.c_double, "None": None}
        *parameters, result = (kinds.get(kind, ctypes.c_void_p) for kind in function.__annotations__.values())
        self._function = ctypes.CFUNCTYPE(result, *parameters)(self.address)

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*(own.ctypes.data if isinstance(own, np.ndarray) else own for own in arguments))


compiled = cache(Compiled)
