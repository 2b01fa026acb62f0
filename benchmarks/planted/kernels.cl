// Correct kernels, into which faults.py plants one fault at a time. Each takes the same arguments.
#pragma OPENCL FP_CONTRACT OFF
#define ARGUMENTS(T) global T *out, global const T *a, global const T *b, int rows, int columns, int depth

float through_half(float x) {
    ushort bits;
    vstore_half(x, 0, (private half *)&bits);
    return vload_half(0, (private half *)&bits);
}

kernel void gemm(ARGUMENTS(float)) {
    local float left[TILE][TILE], right[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < depth; start += TILE) {
        left[y][x] = row < rows && start + x < depth ? a[row * depth + start + x] : 0;
        right[y][x] = start + y < depth && column < columns ? b[(start + y) * columns + column] : 0;
        barrier(CLK_LOCAL_MEM_FENCE); // loaded
        for (int i = 0; i < TILE; i++) sum += left[y][i] * right[i][x];
        barrier(CLK_LOCAL_MEM_FENCE); // used
    }
    if (row < rows && column < columns) out[row * columns + column] = sum;
}

kernel void blur(ARGUMENTS(float)) {
    local float tile[TILE + 2][TILE + 2];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    for (int i = y; i < TILE + 2; i += TILE)
        for (int j = x; j < TILE + 2; j += TILE)
            tile[i][j] = a[clamp(row - y + i - 1, 0, rows - 1) * columns + clamp(column - x + j - 1, 0, columns - 1)];
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = 0;
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++) sum += tile[y + i][x + j];
    if (row < rows && column < columns) out[row * columns + column] = sum / 9;
}

kernel void transpose(ARGUMENTS(float)) {
    local float tile[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1), left = get_group_id(0) * TILE, top = get_group_id(1) * TILE;
    tile[y][x] = a[min(left + y, columns - 1) * rows + min(top + x, rows - 1)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (top + y < rows && left + x < columns) out[(top + y) * columns + left + x] = tile[x][y];
}

kernel void row_dots(ARGUMENTS(float)) {
    int row = get_global_id(0);
    if (row >= rows) return;
    float sum = 0;
    for (int i = 0; i < depth; i++) sum += a[row * depth + i] * b[i];
    out[row] = sum;
}

kernel void row_norms(ARGUMENTS(float)) {
    int row = get_global_id(0);
    if (row >= rows) return;
    float largest = 0, sum = 0;
    for (int i = 0; i < depth; i++) largest = fmax(largest, fabs(a[row * depth + i]));
    for (int i = 0; i < depth; i++) {
        float share = a[row * depth + i] / largest;
        sum += share * share;
    }
    out[row] = largest * sqrt(sum);
}

kernel void row_squares(ARGUMENTS(uint)) {
    int first = get_global_id(0) * 4;
    uint sum;
    for (int row = first; row < min(first + 4, rows); row++) {
        sum = 0;
        for (int i = 0; i < depth; i++) sum += a[row * depth + i] * b[row * depth + i];
        out[row] = sum;
    }
}

kernel void tree_sums(ARGUMENTS(float)) {
    local float parts[GROUP];
    int lane = get_local_id(0), row = get_group_id(0);
    parts[lane] = 0;
    for (int i = lane; i < depth; i += GROUP) parts[lane] += a[row * depth + i];
    for (int reach = GROUP / 2; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < reach) parts[lane] += parts[lane + reach];
    }
    if (lane == 0) out[row] = parts[0];
}

kernel void smooth(ARGUMENTS(float)) {
    local float line[GROUP + 2];
    int lane = get_local_id(0), at = get_global_id(0);
    line[lane + 1] = a[min(at, rows - 1)];
    if (lane == 0) line[0] = a[max(at - 1, 0)];
    if (lane == GROUP - 1) line[GROUP + 1] = a[min(at + 1, rows - 1)];
    barrier(CLK_LOCAL_MEM_FENCE);
    float value = 0.25f * line[lane] + 0.5f * line[lane + 1] + 0.25f * line[lane + 2];
    if (at < rows) out[at] = value;
}

kernel void mirror(ARGUMENTS(float)) {
    local float line[GROUP];
    int lane = get_local_id(0), at = get_global_id(0);
    line[lane] = a[min(at, rows - 1)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (at < rows) out[at] = line[GROUP - 1 - lane];
}

kernel void soft_gate(ARGUMENTS(float)) {
    int at = get_global_id(0);
    if (at >= rows) return;
    float x = 40 * a[at], decay = exp(-fabs(x));
    out[at] = (x > 0 ? 1 : decay) / (1 + decay) * sqrt(fabs(b[at]));
}

kernel void histogram(ARGUMENTS(uint)) {
    for (int turn = 0; turn < 32; turn++) // long enough for groups to overlap in time
        for (int i = get_global_id(0); i < rows * depth; i += get_global_size(0)) atomic_inc(&out[a[i] % columns]);
}
