"""From LLVM's text to code that this processor runs."""

from __future__ import annotations

import hashlib
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from plates.errors import PlatesError
from plates.runtime.arrays import Array
from plates.runtime.files import write_whole

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
_PROCESSOR, _FEATURES = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()

LANES = 8 if "+avx512f" in _FEATURES else 4  # numbers that one instruction works on
_ALIGNMENT = 64  # bytes


def padded(size: int) -> int:
    """Rounded up to whole vectors."""
    return -(-size // LANES) * LANES


def aligned_zeros(shape: tuple[int, ...], dtype: Any = float) -> Array:
    """That start at the start of a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def aligned(numbers: Array) -> Array:
    """A flat copy, placed in the same way."""
    copy = aligned_zeros((numbers.size,), numbers.dtype)
    copy[:] = numbers.ravel()
    return copy


class Module:
    """Loaded code, which lives as long as this object.

    A `library` is the same for every model, so it is optimised at leisure and kept beside Python's bytecode.
    """

    def __init__(self, text: str, library: bool = False, unrolled: bool = False) -> None:
        target = llvm.Target.from_default_triple()
        machine = target.create_target_machine(_PROCESSOR, _FEATURES, opt=2 if library else 1, jit=True)
        code = _kept(text, machine, unrolled) if library else machine.emit_object(_parsed(text, machine))
        self._engine = llvm.create_mcjit_compiler(_parsed("", machine), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


def _parsed(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return module


def _kept(text: str, machine: llvm.TargetMachine, unrolled: bool) -> bytes:
    key = hashlib.sha256(repr((text, _PROCESSOR, _FEATURES, llvm.llvm_version_info)).encode()).hexdigest()
    path = Path(__spec__.cached or __file__).with_name(f"{key[:32]}.o")
    with suppress(OSError):
        return path.read_bytes()
    module, options = _parsed(text, machine), llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling, options.loop_vectorization = unrolled, False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    code: bytes = machine.emit_object(module)
    with suppress(OSError, PlatesError):  # an installation may be read-only
        write_whole(path, code)
    return code
