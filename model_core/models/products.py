"""Products of small float32 matrices, for kernels.

BLAS takes four times as long over these on a processor that is newer than its list of them.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from dseta.model_core.arrays import Floats
from dseta.model_core.arrays.kernels import emitted, kernel

ROWS, LANES = 8, 16  # a block that stays in vector registers


@kernel
def addmm(start: Floats, left: Floats, right: Floats, out: Floats) -> None:
    """`out = start + left @ right`, for the rows of `left`. The others have contiguous rows, in whole `LANES`."""
    assert right.shape[1] % LANES == 0
    for row in range(0, len(left), ROWS):
        for column in range(0, right.shape[1], LANES):
            _block(start, left, right, out, row, column)


@emitted
def _block(_: Any, start: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        start, left, right, out = (
            (kind, context.make_array(kind)(context, builder, value))
            for kind, value in zip(signature.args[:4], given, strict=False)
        )
        (row, column), (height, depth) = given[4:], cgutils.unpack_tuple(builder, left[1].shape)
        lanes, fused = ir.VectorType(ir.FloatType(), LANES), ["contract"]

        def at(matrix: Any, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, matrix[0], matrix[1], index)

        def lanes_at(matrix: Any, row: Any) -> Any:
            return builder.bitcast(at(matrix, row, column), lanes.as_pointer())

        def spread(number: Any) -> Any:
            first = builder.insert_element(lanes(None), number, cgutils.int32_t(0))
            return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))

        # A block that reaches past the last row repeats its own first one.
        rows = [builder.add(row, row.type(step)) for step in range(ROWS)]
        rows = [builder.select(builder.icmp_signed("<", each, height), each, row) for each in rows]
        sums = [cgutils.alloca_once_value(builder, builder.load(lanes_at(start, each), align=4)) for each in rows]
        with cgutils.for_range(builder, depth) as loop:
            factors = builder.load(lanes_at(right, loop.index), align=4)
            for each, total in zip(rows, sums, strict=True):
                term = builder.fmul(spread(builder.load(at(left, each, loop.index))), factors, flags=fused)
                builder.store(builder.fadd(builder.load(total), term, flags=fused), total)
        for each, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), lanes_at(out, each), align=4)

    return numba.void(start, left, right, out, numba.intp, numba.intp), emit
