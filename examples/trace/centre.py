"""Stirs a table and centres its columns, step by step. A plain PyOpenCL program that is not reproducible.

python -m conformance trace -- python examples/trace/centre.py
python -m conformance trace -- python examples/trace/centre.py --fixed
"""

import sys
import warnings
import zlib

import numpy as np
import pyopencl as cl

ROWS, COLUMNS, STEPS = 8192, 16, 100

SOURCE = """
kernel void stir(global float *table) {
    size_t at = get_global_id(0);
    table[at] = fmod(3 * fabs(table[at]), 1);
}

// Each row is added to the totals when its turn comes, and floats round differently in another order.
kernel void add_rows(global const float *table, volatile global float *totals, uint columns) {
    for (uint column = 0; column < columns; column++) {
        volatile global uint *total = (volatile global uint *)&totals[column];
        uint seen = 0, old;
        do {
            old = seen;
            float sum = as_float(old) + table[get_global_id(0) * columns + column];
            seen = atomic_cmpxchg(total, old, as_uint(sum));
        } while (seen != old);
    }
}

// One thread adds a whole column, so the order is always the same.
kernel void add_columns(global const float *table, global float *totals, uint rows) {
    float sum = 0;
    for (uint row = 0; row < rows; row++)
        sum += table[row * get_global_size(0) + get_global_id(0)];
    totals[get_global_id(0)] = sum;
}

kernel void centre(global float *table, global const float *totals, uint columns, float share) {
    size_t at = get_global_id(0);
    table[at] = fma(-share, totals[at % columns], table[at]);
}
"""

warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers log a build that went well
context = cl.create_some_context(interactive=False)
queue, program = cl.CommandQueue(context), cl.Program(context, SOURCE).build()
values = np.random.default_rng(0).random(ROWS * COLUMNS, np.float32)
copied = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
table = cl.Buffer(context, copied, hostbuf=values)
totals = cl.Buffer(context, copied, hostbuf=np.zeros(COLUMNS, np.float32))
stir, add_rows, add_columns, centre = program.stir, program.add_rows, program.add_columns, program.centre

for _ in range(STEPS):
    stir(queue, (values.size,), None, table)
    if "--fixed" in sys.argv:
        add_columns(queue, (COLUMNS,), None, table, totals, np.uint32(ROWS))
    else:
        cl.enqueue_fill_buffer(queue, totals, np.float32(0), 0, totals.size)
        add_rows(queue, (ROWS,), (16,), table, totals, np.uint32(COLUMNS))
    centre(queue, (values.size,), None, table, totals, np.uint32(COLUMNS), np.float32(1 / ROWS))
cl.enqueue_copy(queue, values, table)
print("the table has the checksum", zlib.crc32(values))
