"""Short vectors of float32 for the fused loops, which LLVM keeps in the processor's SIMD registers.

Numba vectorises a simple loop by itself, but cannot hold a block of sums in registers across one. With these, a loop
says so: `sums = sums + load(row, x, 32) * weight`. A power of two is quick on any processor. The operators
+, − and * take lanes on the left, and lanes or a number on the right. An index counts values from an array's start,
whatever its shape, and is not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import get_or_insert_function
from numba.extending import models, overload, register_model

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FAST = ("fast",)
intrinsic: Any = extending.intrinsic  # its annotations describe the definition, and not the call


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(_FLOAT, lanes.count))


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, count: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), ir.VectorType(_FLOAT, count).as_pointer())


def _as_lanes(context: Any, builder: Any, value_type: Any, value: Any, count: int) -> Any:
    if isinstance(value_type, Lanes):
        return value
    empty = ir.Constant(ir.VectorType(_FLOAT, count), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, value_type, types.float32), _INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT, count), None))


def _call(builder: Any, name: str, result_type: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result_type, [operand.type for operand in operands])
    function = get_or_insert_function(builder.module, signature, f"llvm.{name}.v{operands[-1].type.count}f32")
    return builder.call(function, operands, fastmath=_FAST)


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` values from `index` on. The count is a constant."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, values[0], values[1], count.literal_value), align=4)

    return (Lanes(count.literal_value)(array, types.intp, count), emit) if array.dtype == types.float32 else None


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, array, values[0], values[1], lanes.count), align=4)

    return (types.void(array, types.intp, lanes), emit) if array.dtype == types.float32 else None


@intrinsic
def at(typing: Any, array: Any, index: Any) -> Any:
    """One value of any dtype, without the test for a negative index that `array[index]` makes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]]))

    return array.dtype(array, types.intp), emit


@intrinsic(prefer_literal=True)
def full(typing: Any, count: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_lanes(context, builder, value, values[1], count.literal_value)

    return Lanes(count.literal_value)(count, value), emit


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    return types.float32(lanes), lambda _, builder, __, x: _call(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(0), x[0])


@intrinsic
def largest(typing: Any, lanes: Any) -> Any:
    return types.float32(lanes), lambda _, builder, __, x: _call(builder, "vector.reduce.fmax", _FLOAT, x[0])


def _unary(name: str) -> Any:
    def define(typing: Any, lanes: Any) -> Any:
        return lanes(lanes), lambda _, builder, __, x: _call(builder, name, x[0].type, x[0])

    return intrinsic(define)


def _binary(emit_step: Callable[[Any, Any, Any], Any]) -> Any:
    def define(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit_step(builder, values[0], _as_lanes(context, builder, right, values[1], left.count))

        return left(left, right), emit

    return intrinsic(define)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    step = _binary(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FAST))
    overload(symbol)(lambda left, right: (lambda left, right: step(left, right)) if isinstance(left, Lanes) else None)


absolute, root = _unary("fabs"), _unary("sqrt")
maximum = _binary(lambda builder, left, right: _call(builder, "maxnum", left.type, left, right))
minimum = _binary(lambda builder, left, right: _call(builder, "minnum", left.type, left, right))
_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
