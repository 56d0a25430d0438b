// What the runner and all templates share. A plan is a table of steps; a step is a function
// that does one of `tasks` independent pieces of work, and a struct of its arguments.

#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

typedef long long Index;

// An address, as an entry of the call's argument block plus bytes. Slot -1 is the frame's `passed`.
typedef struct {
  Index slot, offset;
} Ref;

typedef struct {
  const uintptr_t *slots;
  char *scratch;     // This thread's own.
  uintptr_t passed;  // In a pair of steps, where the array between them would start.
} Frame;

// Generated code for a block of rows and columns. Steps count bytes. `tile` holds a template's
// results or a reduction's running totals, `tile_step` elements to the row.
typedef void (*Body)(const uintptr_t *at, const Index *row_steps, const Index *col_steps,
                     Index rows, Index cols, void *tile, Index tile_step);

// A body, and where its operands are. Rows are numbered through `rank` nested extents.
typedef struct {
  Body body;
  Index operands, rank, cols;
  const Index *extents;
  const Ref *refs;
  const Index *col_steps;
  const Index *row_steps;  // [rank][operands]
} Loop;

INLINE Index min(Index a, Index b) { return a < b ? a : b; }
INLINE Index max(Index a, Index b) { return a > b ? a : b; }
INLINE Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
INLINE void *address(const Frame *frame, Ref ref) {
  return (void *)((ref.slot < 0 ? frame->passed : frame->slots[ref.slot]) + ref.offset);
}

// The `store` hook of every template: run the fused body over part of the result.
static inline void run_block(const Loop *loop, const Frame *frame, Index row, Index rows, Index col,
                             Index cols, void *tile, Index tile_step, Index item_size) {
  const Index operands = loop->operands, inner = loop->rank - 1;
  while (rows > 0) {
    uintptr_t at[operands + 1];
    for (Index i = 0; i < operands; i++)
      at[i] = (uintptr_t)address(frame, loop->refs[i]) + col * loop->col_steps[i];
    Index run = rows, rest = row;
    for (Index axis = inner; axis >= 0; axis--) {
      const Index position = axis ? rest % loop->extents[axis] : rest;
      if (axis) rest /= loop->extents[axis];
      if (axis == inner) run = min(rows, loop->extents[axis] - position);
      for (Index i = 0; i < operands; i++) at[i] += position * loop->row_steps[axis * operands + i];
    }
    loop->body(at, loop->row_steps + inner * operands, loop->col_steps, run, cols, tile, tile_step);
    tile = (char *)tile + run * tile_step * item_size;
    row += run;
    rows -= run;
  }
}

// The same over elements `first` to `first + count`, in row-major order, as the tile's are too.
static inline void run_span(const Loop *loop, const Frame *frame, Index first, Index count,
                            void *tile, Index item_size) {
  while (count > 0) {
    const Index col = first % loop->cols, cols = min(count, loop->cols - col);
    const Index rows = cols == loop->cols ? count / cols : 1;
    run_block(loop, frame, first / loop->cols, rows, col, cols, tile, cols, item_size);
    tile = (char *)tile + rows * cols * item_size;
    first += rows * cols;
    count -= rows * cols;
  }
}
