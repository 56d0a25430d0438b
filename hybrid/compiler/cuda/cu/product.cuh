// result[i][j] = the sum over k of a(i, k) * b(j, k), tiled through shared memory.
//
// Matmul and convolution sum over the columns of both operands. The filter gradient sums over
// their rows, in `splits` parts. A block makes TILE x TILE results, and a thread EACH x EACH.

constexpr int TILE = 64, DEPTH = 16, EACH = TILE / DEPTH;
constexpr int PADDED = TILE + 1;  // Keeps a column of a tile out of one bank.

typedef struct {
  Patches a, b;
  Index rows, cols, depth, groups, splits;
  Index split_step, group_step, row_step;  // They number a result for the `store` hook.
} Product;

// One thread's share of bringing an operand's tiles into shared memory. Neighbouring threads take
// neighbouring columns, which are neighbours in memory when channels are innermost.
template <bool SUMS_ROWS, class T>
struct Loader {
  const Patches &patches;
  const T *data;
  int k, first, left;  // `left` of the tile's lines, from `first` on, are inside the result.
  Part lines[EACH];

  INLINE Loader(Slots slots, const Patches &patches, Index group, Index start, Index count)
      : patches(patches), data(data_of<T>(slots, patches, group)) {
    k = SUMS_ROWS ? threadIdx.x / DEPTH : threadIdx.x % DEPTH;
    first = SUMS_ROWS ? threadIdx.x % DEPTH : threadIdx.x / DEPTH;
    left = (count - start < TILE ? count - start : TILE) - first;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      const Index line = min(start + first + i * DEPTH, count - 1);
      lines[i] = SUMS_ROWS ? column_of(patches, line) : row_of(patches, line);
    }
  }

  INLINE void load(Index start, Index end, real (*tile)[PADDED]) const {
    const Index own = min(start + k, end - 1);
    const Part across = SUMS_ROWS ? row_of(patches, own) : column_of(patches, own);
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      const bool exists = start + k < end && i * DEPTH < left;
      tile[k][first + i * DEPTH] = exists ? element_of(patches, data, lines[i], across) : 0;
    }
  }
};

template <bool SUMS_ROWS, class Store>
INLINE void product(Slots slots, const Product &step, const Store &store) {
  __shared__ real shared[TILE][PADDED];  // A tile of each operand, and at the end the results.
  real(*a_tile)[PADDED] = shared, (*b_tile)[PADDED] = shared + DEPTH;
  const Index down = (step.rows + TILE - 1) / TILE, across = (step.cols + TILE - 1) / TILE;
  const Index col = blockIdx.x % across * TILE, row = blockIdx.x / across % down * TILE;
  const Index part = blockIdx.x / across / down, group = part % step.groups,
              split = part / step.groups;
  const Loader<SUMS_ROWS, First> a(slots, step.a, group, row, step.rows);
  const Loader<SUMS_ROWS, Second> b(slots, step.b, group, col, step.cols);
  const int x = threadIdx.x % DEPTH, y = threadIdx.x / DEPTH;

  real sums[EACH][EACH] = {};
  const Index end = step.depth * (split + 1) / step.splits;
  for (Index start = step.depth * split / step.splits; start < end; start += DEPTH) {
    a.load(start, end, a_tile);
    b.load(start, end, b_tile);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
#pragma unroll
      for (int i = 0; i < EACH; i++)
#pragma unroll
        for (int j = 0; j < EACH; j++)
          sums[i][j] = fma(a_tile[k][y + i * DEPTH], b_tile[k][x + j * DEPTH], sums[i][j]);
    __syncthreads();
  }

  // By way of shared memory, so that the hook's code appears once and its stores are coalesced.
#pragma unroll
  for (int i = 0; i < EACH; i++)
#pragma unroll
    for (int j = 0; j < EACH; j++) shared[y + i * DEPTH][x + j * DEPTH] = sums[i][j];
  __syncthreads();
  const int j = threadIdx.x % TILE;
  if (col + j >= step.cols) return;
  const Index first = split * step.split_step + group * step.group_step + col + j;
#pragma unroll 1
  for (int i = threadIdx.x / TILE; i < TILE && row + i < step.rows; i += THREADS / TILE)
    store(slots, first + (row + i) * step.row_step, &shared[i][j]);
}
