"""Eight floats that compiled code treats as one number, so that a formula covers every lane.

numba does not vectorise loops this short. `Lanes` is an LLVM vector instead, which becomes the
widest instructions that the processor has. Each operation is IEEE arithmetic, lane by lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from stream_sgd.jit.compile import inlined
from stream_sgd.jit.intrinsics import address, call_llvm, primitive

WIDTH = 8

# For annotations: these values exist only inside compiled code.
Lanes: TypeAlias = Any
Mask: TypeAlias = Any

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_BOOLEANS = ir.VectorType(ir.IntType(1), WIDTH)
_INDEX = ir.IntType(32)
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023


class VectorType(types.Type):  # type: ignore[misc]
    """numba's name for an LLVM vector."""


_lanes, _mask = VectorType("Lanes"), VectorType("Mask")
_LLVM_TYPES = {_lanes: _FLOATS, _mask: _BOOLEANS}
register_model(VectorType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, _LLVM_TYPES[kind]))


def _widen(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Make a vector: a tuple gives each lane an item, and a number fills every lane."""
    if isinstance(kind, VectorType):
        return value
    if isinstance(kind, types.BaseTuple):
        items = list(zip(cgutils.unpack_tuple(builder, value), kind, strict=True))
    else:
        items = [(value, kind)] * WIDTH
    vector = _FLOATS(ir.Undefined)
    for index, (item, item_kind) in enumerate(items):
        number = context.cast(builder, item, item_kind, types.float64)
        vector = builder.insert_element(vector, number, _INDEX(index))
    return vector


def _lane_wise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(signature.args, arguments, strict=True)
        return emit(builder, *(_widen(context, builder, kind, value) for kind, value in pairs))

    return generate


def _overload(functions: list[Any], result: Any, emit: Callable[..., Any]) -> None:
    """Teach numba what Python's own two-argument `functions` mean for vectors."""

    def result_type(a: Any, b: Any) -> Any:
        return result if isinstance(a, VectorType) or isinstance(b, VectorType) else None

    vector, number = VectorType, types.Number
    for function in functions:
        type_callable(function)(lambda _: result_type)
        for pair in (vector, vector), (vector, number), (number, vector):
            lower_builtin(function, *pair)(_lane_wise(emit))


_overload([operator.add, operator.iadd], _lanes, ir.IRBuilder.fadd)
_overload([operator.sub, operator.isub], _lanes, ir.IRBuilder.fsub)
_overload([operator.mul, operator.imul], _lanes, ir.IRBuilder.fmul)
_overload([operator.truediv, operator.itruediv], _lanes, ir.IRBuilder.fdiv)
_overload([operator.and_], _mask, ir.IRBuilder.and_)
_overload([operator.lt], _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_overload([operator.le], _mask, lambda builder, a, b: builder.fcmp_ordered("<=", a, b))
_overload([operator.gt], _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_overload([operator.ge], _mask, lambda builder, a, b: builder.fcmp_ordered(">=", a, b))


@primitive
def lanes(_: Any, values: Any) -> Any:
    """`lanes(values)`: from a tuple of eight numbers, or from one number for all."""
    return _lanes(values), _lane_wise(lambda builder, vector: vector)


@primitive
def lane(_: Any, vector: Any, index: Any) -> Any:
    """`lane(vector, index)`: one of the eight numbers."""
    return types.float64(vector, types.intp), lambda c, builder, s, a: builder.extract_element(*a)


@primitive
def load(_: Any, array: Any, index: Any) -> Any:
    """`load(array, index)`: the eight numbers that start at `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, signature, arguments, _FLOATS), align=8)

    return _lanes(array, index), generate


@primitive
def load_some(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`load_some(array, index, count)`: as `load`, but NaN past `count`, where it reads nothing."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counts = _widen(context, builder, signature.args[2], arguments[2])
        wanted = builder.fcmp_ordered("<", _FLOATS(list(map(float, range(WIDTH)))), counts)
        first = address(context, builder, signature, arguments, ir.DoubleType())
        name = f"llvm.masked.load.v{WIDTH}f64.p0"
        return call_llvm(builder, name, _FLOATS, first, _INDEX(8), wanted, _FLOATS(math.nan))

    return _lanes(array, index, count), generate


@primitive
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`store(array, index, vector)`: the reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = address(context, builder, signature, arguments, _FLOATS)
        builder.store(arguments[2], first, align=8)

    return types.void(array, index, _lanes), generate


@primitive
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """`where(mask, a, b)`: as in numpy."""
    return _lanes(mask, a, b), _lane_wise(ir.IRBuilder.select)


@primitive
def any_of(_: Any, mask: Any) -> Any:
    """`any_of(mask)`: whether it holds in some lane."""
    bits = ir.IntType(WIDTH)
    return types.boolean(mask), _lane_wise(lambda b, m: cgutils.is_true(b, b.bitcast(m, bits)))


@primitive
def sqrt(_: Any, x: Any) -> Any:
    """`sqrt(x)`: the root of each lane."""
    name = f"llvm.sqrt.v{WIDTH}f64"
    return _lanes(x), _lane_wise(lambda builder, vector: call_llvm(builder, name, _FLOATS, vector))


@primitive
def _two_to_the(_: Any, whole_number: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        biased = builder.add(builder.fptosi(vector, _INTEGERS), _INTEGERS(_EXPONENT_BIAS))
        return builder.bitcast(builder.shl(biased, _INTEGERS(_MANTISSA_BITS)), _FLOATS)

    return _lanes(whole_number), _lane_wise(emit)


@primitive
def _exponent_of(_: Any, positive: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        biased = builder.lshr(builder.bitcast(vector, _INTEGERS), _INTEGERS(_MANTISSA_BITS))
        return builder.sitofp(builder.sub(biased, _INTEGERS(_EXPONENT_BIAS)), _FLOATS)

    return _lanes(positive), _lane_wise(emit)


@inlined
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return where(a > b, a, b)


@inlined
def clip(x: Lanes, limit: Lanes) -> Lanes:
    """`x`, held to ± `limit`."""
    return maximum(where(x < limit, x, limit), 0.0 - limit)


@inlined
def absolute(x: Lanes) -> Lanes:
    return maximum(x, 0.0 - x)


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the halves, then the quarters, then the last two lanes."""
    for distance in WIDTH // 2, WIDTH // 4, 1:
        partners = ir.VectorType(_INDEX, WIDTH)([k ^ distance for k in range(WIDTH)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, _INDEX(0))


@primitive
def total(_: Any, x: Any) -> Any:
    """`total(x)`: the sum of the lanes."""
    return types.float64(x), _lane_wise(lambda builder, x: _fold(builder, x, builder.fadd))


@primitive
def least(_: Any, x: Any) -> Any:
    """`least(x)`: the smallest lane."""

    def emit(builder: Any, x: Any) -> Any:
        return _fold(builder, x, lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))

    return types.float64(x), _lane_wise(emit)


@primitive
def _polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Estrin's scheme, lowest power first. Terms are joined in pairs, which run in parallel."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        power = arguments[0]
        numbers = cgutils.unpack_tuple(builder, arguments[1])
        terms = [_widen(context, builder, types.float64, number) for number in numbers]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            joined = [builder.fadd(builder.fmul(high, power), low) for low, high in pairs]
            terms, power = joined + terms[2 * len(joined) :], builder.fmul(power, power)
        return terms[0]

    return _lanes(x, coefficients), generate


_LN_2 = math.log(2)
_ROUNDER = 1.5 * 2.0**_MANTISSA_BITS  # Adding this and taking it off leaves a whole number.
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(14))
_ATANH_SERIES = tuple(1 / (2 * power + 1) for power in range(10))
_LOWEST_POWER = -200.0  # Far enough from underflow that products stay normal floats, and fast.


@inlined
def exp(x: Lanes) -> Lanes:
    """eˣ for x ≤ 0, as 2ⁿ·eʳ with |r| ≤ ln(2)/2."""
    x = maximum(x, _LOWEST_POWER)
    n = (x * (1 / _LN_2) + _ROUNDER) - _ROUNDER
    return _polynomial(x - n * _LN_2, _EXP_SERIES) * _two_to_the(n)


@inlined
def log(x: Lanes) -> Lanes:
    """ln x for x ≥ 1, as n·ln 2 + 2·atanh((x - 2ⁿ)/(x + 2ⁿ)) with 2ⁿ nearest to x."""
    n = _exponent_of(x * math.sqrt(2))
    ratio = (x - _two_to_the(n)) / (x + _two_to_the(n))
    return n * _LN_2 + 2.0 * ratio * _polynomial(ratio * ratio, _ATANH_SERIES)
