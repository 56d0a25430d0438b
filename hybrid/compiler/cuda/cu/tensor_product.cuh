// result[i][j] = the sum over k of a(i, k) * b(j, k), on tensor cores: float16, bfloat16 or TF32.
//
// Matmul and convolution sum over the columns of both operands. The filter gradient sums over
// their rows. Either way, an operand's columns come in aligned chunks of 16 bytes, which are copied
// to shared memory STAGES - 1 steps ahead of their use. A step is 128 bytes of depth.

typedef struct {
  Patches a, b;
  Index rows, cols, depth;
  Divisor across, down, groups;            // They number the blocks; splits come last.
  Index splits, split_step, group_step, row_step;  // The steps number a result for the hook.
  // If set, the splits of a tile leave their sums in `partial`, and the last one adds them up.
  Index merges;
  Ref partial, tickets;
} TensorProduct;

constexpr bool IS_HALF = sizeof(First) == 2;
constexpr int CHUNK = 16 / sizeof(First), DEPTH = 8 * CHUNK;

// One operand's tiles of LINES rows or columns of the result. A tile is stored as the operand is:
// [line][depth], or if SUMS_ROWS [depth][line]. An IS_PLAIN operand's rows are evenly spaced.
template <int LINES, bool SUMS_ROWS, bool IS_PLAIN>
struct Operand {
  static constexpr int BYTES = LINES * 128, CHUNKS = SUMS_ROWS ? LINES / CHUNK : 8;
  static constexpr int ROWS_AT_ONCE = THREADS / CHUNKS, COPIES = BYTES / 16 / THREADS;

  const Patches &patches;
  const First *data;
  Part fixed[SUMS_ROWS ? 1 : COPIES];  // This thread's lines.
  int lines_left;                      // From its first.

  // Eight rows keep one chunk in eight different places, and four rows keep a pair of chunks so.
  // No copy or load then has two lanes in one bank.
  static INLINE unsigned place(int row, int chunk) {
    return (row * CHUNKS + (chunk ^ ((row & 3) << 1 | (row & 4) >> 2))) * 16;
  }

  INLINE Part row_part(int row) const {
    return IS_PLAIN ? Part{row * (int)patches.batch_step, {}} : row_of(patches, row);
  }
  INLINE Part column_part(int column) const {
    return IS_PLAIN ? Part{column, {}} : column_of(patches, column);
  }

  INLINE Operand(Slots slots, const Patches &patches, int group, int start, int count)
      : patches(patches), data(data_of<First>(slots, patches, group)) {
    const int line = start + (SUMS_ROWS ? threadIdx.x % CHUNKS * CHUNK : threadIdx.x / CHUNKS);
    lines_left = count - line;
#pragma unroll
    for (int i = 0; i < (SUMS_ROWS ? 1 : COPIES); i++) {
      const int own = min(line + i * ROWS_AT_ONCE, count - 1);
      fixed[i] = SUMS_ROWS ? column_part(own) : row_part(own);
    }
  }

  INLINE void start_copies(unsigned tile, int start, int end) const {
    const int row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
#pragma unroll
    for (int i = 0; i < COPIES; i++) {
      const int k = start + (SUMS_ROWS ? row + i * ROWS_AT_ONCE : chunk * CHUNK);
      const Part &line = fixed[SUMS_ROWS ? 0 : i];
      const Part moving = SUMS_ROWS ? row_part(min(k, end - 1)) : column_part(min(k, end - 1));
      const bool exists = k < end && (SUMS_ROWS ? 0 : i * ROWS_AT_ONCE) < lines_left &&
                          (IS_PLAIN || is_inside(patches, line, moving));
      start_copy(tile + place(row + i * ROWS_AT_ONCE, chunk),
                 data + (exists ? line.offset + moving.offset : 0), exists);
    }
  }

  // Sixteen lines by a quarter of a step. Registers alternate between the first and last eight
  // lines, and the last two hold the later half of the depth.
  static INLINE void load(unsigned (&fragment)[4], unsigned tile, int line, int quarter) {
    const int lane = threadIdx.x % 32, k = quarter * 2 * CHUNK;
    if (!SUMS_ROWS) load_matrices(fragment, tile + place(line + lane % 16, 2 * quarter + lane / 16));
    else if (IS_HALF)
      load_transposed_matrices(fragment,
                               tile + place(k + lane / 16 * 8 + lane % 8, line / 8 + lane / 8 % 2));
    else
#pragma unroll
      for (int r = 0; r < 4; r++) {
        const int own = line + r % 2 * 8 + lane / 4;
        fragment[r] = load_word(tile + place(k + r / 2 * 4 + lane % 4, own / 4) + own % 4 * 4);
      }
    if (!IS_HALF)
#pragma unroll
      for (int r = 0; r < 4; r++) fragment[r] = rounded_to_tf32(fragment[r]);
  }
};

// Whether this block was the last of its tile's splits. If so, `sums` now holds all of them, added
// in the order of the splits, so that the result does not depend on which came last.
template <int COUNT>
INLINE bool merge_splits(Slots slots, const TensorProduct &step, int split, float (&sums)[COUNT][4]) {
  const int splits = step.splits, tile = blockIdx.x % (gridDim.x / splits);
  float4 *partial = (float4 *)address(slots, step.partial);
  partial += (Index)tile * splits * COUNT * THREADS + threadIdx.x;
#pragma unroll
  for (int i = 0; i < COUNT; i++)
    partial[(split * COUNT + i) * THREADS] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
  __threadfence();
  __syncthreads();
  int *tickets = (int *)address(slots, step.tickets) + tile;
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(tickets, 1) == splits - 1)) return false;
  __threadfence();
  if (threadIdx.x == 0) *tickets = 0;  // For the next launch.
  for (int other = 0; other < splits; other++)
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const float4 part = __ldcg(partial + (other * COUNT + i) * THREADS);
      const float parts[4] = {part.x, part.y, part.z, part.w};
#pragma unroll
      for (int r = 0; r < 4; r++) sums[i][r] = (other ? sums[i][r] : 0) + parts[r];
    }
  return true;
}

// A block makes ROWS x COLS results, with WARPS_ACROSS of its eight warps side by side.
template <int ROWS, int COLS, int WARPS_ACROSS, int STAGES, bool SUMS_ROWS, bool A_IS_PLAIN,
          bool B_IS_PLAIN, class Store>
INLINE void tensor_product(Slots slots, const TensorProduct &step, const Store &store) {
  using A = Operand<ROWS, SUMS_ROWS, A_IS_PLAIN>;
  using B = Operand<COLS, SUMS_ROWS, B_IS_PLAIN>;
  constexpr int DOWN = ROWS / 16 / (THREADS / 32 / WARPS_ACROSS), ACROSS = COLS / 8 / WARPS_ACROSS;
  extern __shared__ __align__(128) char shared[];

  int split = blockIdx.x;
  const int col = take_remainder(split, step.across) * COLS;
  const int row = take_remainder(split, step.down) * ROWS, group = take_remainder(split, step.groups);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int top = warp / WARPS_ACROSS * DOWN * 16, left = warp % WARPS_ACROSS * ACROSS * 8;
  const A a(slots, step.a, group, row, step.rows);
  const B b(slots, step.b, group, col, step.cols);
  const int depth = step.depth, steps = (depth + DEPTH - 1) / DEPTH, splits = step.splits;
  const int first = steps / splits * split + min(split, steps % splits);
  const int count = steps / splits + (split < steps % splits);

  const unsigned tiles = __cvta_generic_to_shared(shared);
  const auto stage = [&](int number) { return tiles + number % STAGES * (A::BYTES + B::BYTES); };
  const auto fetch = [&](int number) {
    if (number < count) {
      a.start_copies(stage(number), (first + number) * DEPTH, depth);
      b.start_copies(stage(number) + A::BYTES, (first + number) * DEPTH, depth);
    }
    end_group_of_copies();  // Even an empty one, so that the count to wait for is fixed.
  };

  float sums[DOWN * ACROSS][4] = {};
#pragma unroll 1
  for (int number = 0; number < STAGES - 1; number++) fetch(number);
  for (int number = 0; number < count; number++) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();  // This stage has arrived for all, and all have finished with the one before.
    fetch(number + STAGES - 1);
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
      unsigned rows[DOWN][4], cols[4];
#pragma unroll
      for (int i = 0; i < DOWN; i++) A::load(rows[i], stage(number), top + 16 * i, quarter);
#pragma unroll
      for (int j = 0; j < ACROSS; j += 2) {
        B::load(cols, stage(number) + A::BYTES, left + 8 * j, quarter);
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
          multiply<First>(sums[i * ACROSS + j], rows[i], cols[0], cols[2]);
          multiply<First>(sums[i * ACROSS + j + 1], rows[i], cols[1], cols[3]);
        }
      }
    }
  }
  if (step.merges && !merge_splits(slots, step, split, sums)) return;

  // By way of shared memory, so that the hook's code appears once and moves whole packs.
  constexpr int PADDED = COLS + 8, PACKS = COLS / Store::WIDTH;
  static_assert(ROWS * PADDED * sizeof(float) <= STAGES * (A::BYTES + B::BYTES));
  float *results = (float *)shared;
  __syncthreads();  // All have finished with the stages.
#pragma unroll
  for (int i = 0; i < DOWN * ACROSS; i++) {
    float *own = results + (top + i / ACROSS * 16 + lane / 4) * PADDED;
    own += left + i % ACROSS * 8 + lane % 4 * 2;
    *(float2 *)own = {sums[i][0], sums[i][1]};
    *(float2 *)(own + 8 * PADDED) = {sums[i][2], sums[i][3]};
  }
  __syncthreads();  // All results are there.
  const int j = threadIdx.x % PACKS * Store::WIDTH;
  if (col + j >= step.cols) return;
  const Index start = split * step.split_step + group * step.group_step + col + j;
#pragma unroll 2
  for (int i = threadIdx.x / PACKS; i < min(ROWS, (int)step.rows - row); i += THREADS / PACKS) {
    const auto pack = *(const Pack<float, Store::WIDTH> *)(results + i * PADDED + j);
    store(slots, start + (row + i) * step.row_step, pack.lanes);
  }
}
