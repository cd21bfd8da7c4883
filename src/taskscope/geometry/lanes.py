"""Sixteen float32 values as one numba value, which LLVM keeps in vector registers.

numba's own vectorizer will not hold a tile of accumulators in registers across a loop. The
width is logical: LLVM splits it to suit the processor.

With 10 classes this is 2.5 to 3 times as fast as the best kernel that we wrote with plain numba and
BLAS, and with 2 classes 8 times (benchmarks/map_kernels.py). With 100 classes that kernel ties it.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_MANTISSA_BITS = 23
_EXPONENT_OF_ONE = 127


class _LanesType(types.Type):  # type: ignore[misc]
    pass


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


register_model(_LanesType)(_LanesModel)
_lanes = _LanesType("Lanes")
_intrinsic: Callable[[Any], Any] = intrinsic


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, vector: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())


def _call(builder: Any, name: str, arguments: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.v{LANES}f32")
    return builder.call(function, arguments)


@_intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """array[at : at + LANES], of a contiguous float32 array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments[0], arguments[1], _FLOATS)
        return builder.load(address, align=4)

    return _lanes(array, types.intp), emit


@_intrinsic
def store(_: Any, array: Any, at: Any, values: Any) -> Any:
    """array[at : at + LANES] = values."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, arguments[0], arguments[1], _FLOATS)
        builder.store(arguments[2], address, 4)

    return types.void(array, types.intp, _lanes), emit


@_intrinsic
def spread(_: Any, array: Any, at: Any) -> Any:
    """array[at] in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments[0], arguments[1], ir.FloatType())
        first = builder.insert_element(
            _FLOATS(ir.Undefined), builder.load(address), ir.IntType(32)(0)
        )
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _lanes(array, types.intp), emit


@_intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.fmuladd", arguments)

    return _lanes(_lanes, _lanes, _lanes), emit


def _elementwise(instruction: str) -> Any:
    def operation(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return _lanes(_lanes, _lanes), emit

    return _intrinsic(operation)


add = _elementwise("fadd")
multiply = _elementwise("fmul")
divide = _elementwise("fdiv")


@_intrinsic
def root(_: Any, values: Any) -> Any:
    """The square root of every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.sqrt", arguments)

    return _lanes(_lanes), emit


@_intrinsic
def carry_exponents(_: Any, mantissas: Any, exponents: Any, at: Any) -> Any:
    """Bring positive mantissas[at : at + LANES] into [1, 2), adding to the int32 exponents."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        mantissa = _address(context, builder, mantissas, arguments[0], arguments[2], _INTEGERS)
        exponent = _address(context, builder, exponents, arguments[1], arguments[2], _INTEGERS)
        bits = builder.load(mantissa, align=4)
        biased = builder.lshr(bits, _INTEGERS(_MANTISSA_BITS))
        power = builder.sub(biased, _INTEGERS(_EXPONENT_OF_ONE))
        builder.store(builder.add(builder.load(exponent, align=4), power), exponent, 4)
        fraction = builder.and_(bits, _INTEGERS((1 << _MANTISSA_BITS) - 1))
        one = _INTEGERS(_EXPONENT_OF_ONE << _MANTISSA_BITS)
        builder.store(builder.or_(fraction, one), mantissa, 4)

    return types.void(mantissas, exponents, types.intp), emit
