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

from plates.compiler.code import Code, literal, module_text
from plates.compiler.libm import exp, log
from plates.compiler.machine import LANES, Module

_TYPES = {"int": "i64", "float": "double", "None": "void", "lanes": "i64", "bool": "i1"}
_CELLS = {"Array": "float", "Indices": "int"}
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_WHOLE_ARITHMETIC = {ast.FloorDiv: "sdiv", ast.Mod: "srem", ast.LShift: "shl"}  # of numbers from zero up
_RELATIONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_MATHEMATICS: dict[Any, str] = {
    np.exp: "exp",
    np.log: "log",
    np.sqrt: "sqrt",
    abs: "fabs",
    exp: "exp",
    log: "log",
}
_REDUCTIONS: dict[Any, tuple[str, str]] = {
    np.sum: ("fadd", "double -0.0, "),
    np.min: ("fmin", ""),
    np.max: ("fmax", ""),
}


def lane_zeros() -> float:
    """The start of a sum over `lanes`."""
    return 0.0


class Typed(NamedTuple):
    kind: str  # an annotation, "bool", a vector's type, or "lanes" for the index of one
    name: str

    def __str__(self) -> str:
        return f"{_type(self.kind)} {self.name}"


def _type(kind: str) -> str:
    return kind if _is_vector(kind) else _TYPES.get(kind, "ptr")


def c_type(kind: str) -> Any:
    """As which Python passes or gets it."""
    known = {"int": ctypes.c_int64, "float": ctypes.c_double, "bool": ctypes.c_bool, "None": None}
    return known.get(kind, ctypes.c_void_p)


def _is_vector(kind: str) -> bool:
    return kind.startswith("<")


def _suffix(kind: str) -> str:
    """Of the names of LLVM's own functions."""
    return f"v{kind[1:].split()[0]}f64" if _is_vector(kind) else "f64"


@cache
def _definitions(module: Any) -> dict[str, ast.FunctionDef]:
    return {
        node.name: node for node in ast.parse(inspect.getsource(module)).body if type(node) is ast.FunctionDef
    }


class Translation:
    """Each variable is a slot on the stack, which LLVM then turns into registers."""

    _rounding = " contract"  # a product and a sum may be rounded once

    def __init__(
        self,
        function: Callable[..., Any],
        called: list[Callable[..., Any]],
        passed: dict[str, str] | None = None,
    ) -> None:
        self._globals, self._called, self.code = function.__globals__, called, Code()
        *annotated, (_, self._result) = function.__annotations__.items()
        parameters, self._width = annotated if passed is None else list(passed.items()), LANES
        self._slots: dict[str, Typed] = {}
        self._exits: list[str] = []  # of the loops that are open
        for name, kind in parameters:
            self._assign(ast.Name(name), Typed(kind, f"%{name}.given"))
        self._block(_definitions(inspect.getmodule(function))[function.__name__].body)
        if self._result == "None":
            self._return(None)
        self.code.do("unreachable")
        listed = ", ".join(f"{_type(kind)} %{name}.given" for name, kind in parameters)
        widened = "zeroext " * (self._result == "bool")  # or the other bits of its byte could be anything
        self.heading = f"{widened}{_type(self._result)} @kernel_{function.__name__}({listed})"

    @property
    def _vector(self) -> str:
        return f"<{self._width} x double>"

    def _made(self, kind: str, instruction: str) -> Typed:
        if kind != "None":
            return Typed(kind, self.code.once_more(instruction))
        self.code.do(instruction)
        return Typed(kind, "")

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
                self._return(self._value(value))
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
            case ast.For(ast.Name() as index, ast.Call(ast.Name("range" | "lanes" as kind), bounds), body):
                start, stop, *step = bounds if len(bounds) > 1 else (ast.Constant(0), *bounds)
                self._assign(index, Typed("int" if kind == "range" else kind, self._value(start).name))
                stride = int(self._value(step[0]).name) if step else 1 if kind == "range" else LANES
                self._loop(index, stop, stride, body)
            case _:
                raise NotImplementedError(ast.unparse(node))

    def _loop(self, index: ast.Name, stop: ast.expr, step: int, body: list[ast.stmt]) -> None:
        test = ast.Compare(index, [ast.Lt() if step > 0 else ast.Gt()], [stop])
        self._statement(ast.While(test, [*body, ast.AugAssign(index, ast.Add(), ast.Constant(step))], []))

    def _return(self, value: Typed | None) -> None:
        self._leave(f"ret {self._as(self._result, value) if value else 'void'}")

    def _assign(self, target: ast.expr, value: Typed) -> None:
        if isinstance(target, ast.Name):
            old = self._slots.get(target.id)
            if old is None or (old.kind != value.kind and _is_vector(value.kind)):
                self._slots[target.id] = slot = Typed(value.kind, f"%{target.id}.{self.code.fresh()}")
                self.code.lines.insert(1, f"{slot.name} = alloca {_type(value.kind)}")
        place = self._place(target)
        self.code.do(f"store {self._as(place.kind, value)}, ptr {place.name}, align 8")

    def _place(self, node: ast.expr) -> Typed:
        """What is stored there, and its address."""
        if isinstance(node, ast.Name):
            return self._slots[node.id]
        assert isinstance(node, ast.Subscript)
        array, index = self._value(node.value), self._value(getattr(node.slice, "lower", node.slice))
        kind = self._vector if index.kind == "lanes" else _CELLS[array.kind]
        return self._made(kind, f"getelementptr double, {array}, {index}")

    # Expressions.

    def _as(self, kind: str, value: Typed) -> Typed:
        if value.kind == "int" and (kind == "float" or _is_vector(kind)):
            value = self._made("float", f"sitofp {value} to double")
        if value.kind == "float" and _is_vector(kind):
            first = self._made(kind, f"insertelement {kind} poison, {value}, i32 0")
            return self._made(
                kind, f"shufflevector {first}, {first}, {kind.replace('double', 'i32')} zeroinitializer"
            )
        return value

    def _alike(self, *nodes: ast.expr, least: str = "int") -> list[Typed]:
        values = list(map(self._value, nodes))
        kind = max(
            [least, *(value.kind for value in values)], key=["int", "lanes", "float", self._vector].index
        )
        return [self._as(kind, value) for value in values]

    def _global(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._global(node.value), node.attr)
        assert isinstance(node, ast.Name)
        return (self._globals["__builtins__"] | self._globals)[node.id]

    def _value(self, node: ast.expr) -> Typed:
        match node:
            case ast.Constant(bool(truth)):
                return Typed("bool", str(truth).lower())
            case ast.Constant(int(number)):
                return Typed("int", str(number))
            case ast.Constant(float(number)):
                return Typed("float", literal(number))
            case ast.Name() | ast.Attribute() if getattr(node, "id", None) not in self._slots:
                return self._value(ast.Constant(self._global(node)))
            case ast.Subscript(array, ast.Slice()):
                return Typed(self._value(array).kind, self._place(node).name)
            case ast.Name() | ast.Subscript():
                place = self._place(node)
                return self._made(place.kind, f"load {_type(place.kind)}, ptr {place.name}, align 8")
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
                return Typed("int", str(-number))
            case ast.UnaryOp(ast.USub(), operand):
                return self._value(ast.BinOp(operand, ast.Mult(), ast.Constant(-1)))
            case ast.UnaryOp(ast.Not(), operand):
                return self._made("bool", f"xor {self._value(operand)}, true")
            case ast.BinOp(left, operator, right):
                a, b = self._alike(left, right, least="float" if type(operator) is ast.Div else "int")
                name = (_ARITHMETIC | _WHOLE_ARITHMETIC)[type(operator)]
                return self._made(
                    a.kind, f"{name if _type(a.kind) == 'i64' else f'f{name}{self._rounding}'} {a}, {b.name}"
                )
            case ast.Compare(left, [relation], [right]):
                (a, b), name = self._alike(left, right), _RELATIONS[type(relation)]
                test = "icmp " if name in ("eq", "ne") else "icmp s"
                test = test if _type(a.kind) == "i64" else "fcmp u" if name == "ne" else "fcmp o"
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

    def _mathematics(self, name: str, x: Typed) -> Typed:
        return Typed(
            x.kind, self.code.builtin(f"{name}.{_suffix(x.kind)}", _type(x.kind), (_type(x.kind), x.name))
        )

    def _call(self, function: Any, arguments: Sequence[ast.expr]) -> Typed:
        self.code.written.clear()  # what another block wrote may not have run
        if function in (min, max, np.fmax):  # a NaN in the second place is passed over
            (a, b), relation = self._alike(*arguments), "lt" if function is min else "gt"
            test = self.code.once_more(f"{'icmp s' if a.kind == 'int' else 'fcmp o'}{relation} {b}, {a.name}")
            truths = a.kind.replace("double", "i1") if _is_vector(a.kind) else "i1"
            return self._made(a.kind, f"select {truths} {test}, {b}, {a}")
        if function is int:
            return self._made("int", f"fptosi {self._value(arguments[0])} to i64")
        if function is lane_zeros:
            return Typed(self._vector, "zeroinitializer")
        if function in _REDUCTIONS:
            cells, (operation, start) = self._value(arguments[0]), _REDUCTIONS[function]
            name = f"double @llvm.vector.reduce.{operation}.{_suffix(cells.kind)}"
            self.code.declarations.add(f"declare {name}({'double, ' * bool(start)}{cells.kind})")
            return self._made("float", f"call reassoc nsz {name}({start}{cells})")
        if function in _MATHEMATICS:
            return self._mathematics(_MATHEMATICS[function], *self._alike(*arguments, least="float"))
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
        translations = [Translation(own, called) for own in called]  # the list grows as calls are met
        headings = [("internal " if place else "") + own.heading for place, own in enumerate(translations)]
        self._module = Module(
            module_text(zip(headings, (own.code for own in translations), strict=True)), library=True
        )
        self.address = self._module.address(f"kernel_{function.__name__}")
        *parameters, result = map(c_type, function.__annotations__.values())
        self._function = ctypes.CFUNCTYPE(result, *parameters)(self.address)

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*(own.ctypes.data if isinstance(own, np.ndarray) else own for own in arguments))


compiled = cache(Compiled)
