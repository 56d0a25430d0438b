// Kernels that write their results in an order of their own, valid as C and as CUDA.
//
// A team works on one item at a time: it is one thread on a CPU, and a block on a GPU. The back end
// defines TEAM, MEMBER, SHARED, Call, meet, any_member and next_ticket; the scheduler defines
// `real`, REAL_IS_FLOAT, INPUTS and ROUTINE. No result depends on the team's size or on timing.

typedef struct {
  Ref ref;
  Index shape[3], steps[3];
} Array;  // Steps count elements.

typedef struct {
  Array result, first, second, third;
  Ref workspace;
  Index items, teams, words;             // Each team has `words` 64-bit words of the workspace.
  Index descending, most, block, parts;  // Of the routines that name them.
} Routine;

#define ELEMENT(type, array, i, j, k)                                                          \
  ((type *)address(call,                                                                       \
                   step->array.ref))[(i) * step->array.steps[0] + (j) * step->array.steps[1] + \
                                     (k) * step->array.steps[2]]
#define IN_TEAM(i, count) for (Index i = MEMBER; i < (count); i += TEAM)

INLINE Index fewer(Index a, Index b) { return a < b ? a : b; }

// Where the `part`th of `parts` even shares of `count` starts.
INLINE Index share(Index count, Index part, Index parts) { return count * part / parts; }

// An item is a `block` of columns and one of `parts` runs of destinations. A member has columns and
// destinations of its own and reads every index, so sums are made in order and with no atomics.
// A third input holds a factor for each row of updates.
INLINE void scatteradd(const Routine *step, Call call, Index item, Index *workspace) {
  const Index size = step->result.shape[1], cols = step->result.shape[2];
  const Index blocks = (cols + step->block - 1) / step->block, line = item / step->parts / blocks;
  const Index abreast = fewer(TEAM, step->block), deep = TEAM / abreast;
  const Index part = item % step->parts * deep + MEMBER / abreast;
  const Index low = share(size, part, step->parts * deep);
  const Index high = share(size, part + 1, step->parts * deep);
  const Index start = item / step->parts % blocks * step->block;
  const Index first = start + MEMBER % abreast, end = fewer(start + step->block, cols);
  const real *updates = &ELEMENT(real, first, line, 0, 0);
  const Index *indices = &ELEMENT(Index, second, line, 0, 0);
  const Index update_row = step->first.steps[1], update_col = step->first.steps[2];
  const Index index_row = step->second.steps[1], index_col = step->second.steps[2];
  const Index count = low < high ? step->first.shape[1] : 0;
  const real *scales = &ELEMENT(real, third, line, 0, 0);
  const Index scale_row = step->third.steps[1];
  real *totals = &ELEMENT(real, result, line, 0, 0);
  for (Index to = low; to < high; to++)
    for (Index c = first; c < end; c += abreast) totals[to * cols + c] = 0;
  for (Index i = 0; i < count; i++, updates += update_row, indices += index_row) {
    const real scale = INPUTS == 3 ? scales[i * scale_row] : 1;
    if (TEAM == 1 && index_col == 0 && update_col == 1) {
      if (*indices < low || *indices >= high) continue;
      real *row = totals + *indices * cols;
#pragma omp simd
      for (Index c = first; c < end; c++) row[c] += INPUTS == 3 ? updates[c] * scale : updates[c];
      continue;
    }
    for (Index c = first; c < end; c += abreast) {
      const Index to = indices[c * index_col];
      if (to < low || to >= high) continue;
      const real update = updates[c * update_col];
      totals[to * cols + c] += INPUTS == 3 ? update * scale : update;
    }
  }
}

#if REAL_IS_FLOAT
typedef double Total;
typedef real Score;
#else
typedef unsigned long long Total;  // So that it may wrap.
typedef double Score;              // So that it has an infinity.
#endif

// Each member scans a stretch of the line, starting from the sum of the stretches before it.
INLINE void cumsum(const Routine *step, Call call, Index item, Index *workspace) {
  SHARED Total sums[TEAM];
  const Index length = step->first.shape[1], cols = step->first.shape[2];
  const Index first = share(length, MEMBER, TEAM), end = share(length, MEMBER + 1, TEAM);
  const real *from = &ELEMENT(real, first, item / cols, 0, item % cols);
  real *to = &ELEMENT(real, result, item / cols, 0, item % cols);
  const Index stride = step->first.steps[1];
  Total total = 0;
  if (MEMBER < TEAM - 1)
    for (Index i = first; i < end; i++) total += from[i * stride];
  sums[MEMBER] = total;
  meet();
  total = 0;
  for (int member = 0; member < MEMBER; member++) total += sums[member];
  for (Index i = first; i < end; i++) to[i * cols] = (real)(total += from[i * stride]);
}

typedef struct {
  Index key, position;
} Entry;

// An integer that sorts as `x` does. NaN is the greatest, and the two zeros are equal.
INLINE Index key_of(real x) {
  const Index greatest = 0x7fffffffffffffffLL;
  if (!REAL_IS_FLOAT) return (Index)x;
  union {
    real number;
    int narrow;
    Index wide;
  } bits;
  bits.number = x;
  const Index all = sizeof(real) == 4 ? bits.narrow : bits.wide;
  const Index magnitude = all & (sizeof(real) == 4 ? 0x7fffffff : greatest);
  return x != x ? greatest : all < 0 ? -magnitude : magnitude;
}

INLINE int precedes(Entry a, Entry b) {
  return (a.key < b.key) | ((a.key == b.key) & (a.position < b.position));
}

// One pass of a merge sort. Each member writes an even share, and bisects for where that starts.
INLINE void merge_runs(const Entry *from, Entry *to, Index count, Index width) {
  const Index end = share(count, MEMBER + 1, TEAM);
  for (Index at = share(count, MEMBER, TEAM); at < end;) {
    const Index start = at & -(2 * width), done = at - start;
    const Index middle = fewer(start + width, count), stop = fewer(middle + width, count);
    Index low = done - fewer(done, stop - middle), high = fewer(done, middle - start);
    while (low < high) {
      const Index guess = (low + high) / 2;
      if (precedes(from[start + guess], from[middle + done - guess - 1])) low = guess + 1;
      else high = guess;
    }
    Index left = start + low, right = middle + done - low;
    for (const Index last = fewer(end, stop); at < last; at++) {
      const int takes_left = right == stop || (left < middle && precedes(from[left], from[right]));
      to[at] = from[takes_left ? left : right];
      left += takes_left;
      right += !takes_left;
    }
  }
}

// The workspace holds two lists. Whenever one is nearly full it is sorted and cut to the entries
// that are wanted, and from then on only elements that beat its last are let in.
INLINE void argsort(const Routine *step, Call call, Index item, Index *workspace) {
  SHARED unsigned long long tickets;
  const Index length = step->first.shape[1], cols = step->first.shape[2];
  const Index keep = step->result.shape[1], capacity = step->words / 4;
  const real *from = &ELEMENT(real, first, item / cols, 0, item % cols);
  const Index stride = step->first.steps[1], flip = -step->descending;
  Entry *entries = (Entry *)workspace, *spare = entries + capacity;
  Index held = 0, bound = 0;
  int is_bounded = 0;
  for (Index next = 0; next < length;) {
    if (MEMBER == 0) tickets = held;
    meet();
    const Index stretch = fewer(length - next, capacity - held);
    IN_TEAM (i, stretch) {
      const Entry entry = {key_of(from[(next + i) * stride]) ^ flip, next + i};
      if (!is_bounded || entry.key < bound) entries[next_ticket(&tickets)] = entry;
    }
    meet();
    held = tickets, next += stretch;
    meet();
    if (next < length && 2 * held < capacity + keep) continue;
    for (Index width = 1; width < held; width *= 2) {
      Entry *merged = spare;
      merge_runs(entries, merged, held, width);
      spare = entries, entries = merged;
      meet();
    }
    held = keep, bound = entries[keep - 1].key, is_bounded = 1;
  }
  IN_TEAM (i, keep) ELEMENT(Index, result, item / cols, i, item % cols) = entries[i].position;
}

typedef struct {
  real left, top, right, bottom, area;
  Index group;
} Box;
typedef struct {
  real *left, *top, *right, *bottom, *area;
  Index *group;
} Boxes;

// NaN passes through to the area, and then the box overlaps nothing.
INLINE real span(real low, real high) { return high - low < 0 ? 0 : high - low; }
INLINE real least(real a, real b) { return a < b ? a : b; }
INLINE real greatest(real a, real b) { return a > b ? a : b; }

INLINE int overlaps_any(Box box, Boxes kept, Index first, Index end, real threshold) {
  const Index between_looks = 64;
  int found = 0;
  for (; first < end && !found; first += between_looks) {
    const Index last = fewer(first + between_looks, end);
#pragma omp simd reduction(| : found)
    for (Index k = first; k < last; k++) {
      const real both = span(greatest(box.left, kept.left[k]), least(box.right, kept.right[k])) *
                        span(greatest(box.top, kept.top[k]), least(box.bottom, kept.bottom[k]));
      found |= (both / (kept.area[k] + box.area - both) > threshold) & (kept.group[k] == box.group);
    }
  }
  return found;
}

INLINE Box box_at(const Routine *step, Call call, Index image, Index i) {
  Box box = {ELEMENT(real, first, image, i, 0), ELEMENT(real, first, image, i, 1),
             ELEMENT(real, first, image, i, 2), ELEMENT(real, first, image, i, 3)};
  box.area = span(box.left, box.right) * span(box.top, box.bottom);
  box.group = ELEMENT(Index, second, image, i, 0);
  return box;
}

// Kept boxes are filed by their top left corner, in a square grid of `side` cells.
typedef struct {
  real left, top, across, down;  // The last two are cells per unit.
  Index side;
  Index *starts, *ends;  // Of each cell's stretch of the kept boxes.
} Grid;

INLINE Index line_of(real place, Index side) {
  return place >= side - 1 ? side - 1 : place > 0 ? (Index)place : 0;
}

INLINE Index cell_of(const Grid *grid, real x, real y) {
  return line_of((y - grid->top) * grid->down, grid->side) * grid->side +
         line_of((x - grid->left) * grid->across, grid->side);
}

// Stretches the grid over the boxes, and leaves room in each cell for all that might be kept.
INLINE void lay_grid(const Routine *step, Call call, Index image, Grid *grid) {
  const Index count = grid->side > 1 ? step->first.shape[1] : 0, cells = grid->side * grid->side;
  real left = infinity(), top = left, right = -left, bottom = -left;
  for (Index i = 0; i < count; i++) {
    const Box box = box_at(step, call, image, i);
    if (box.group < 0 || !(box.area < infinity())) continue;
    left = least(box.left, left), right = greatest(box.left, right);
    top = least(box.top, top), bottom = greatest(box.top, bottom);
  }
  grid->left = left, grid->across = right > left ? grid->side / (right - left) : 0;
  grid->top = top, grid->down = bottom > top ? grid->side / (bottom - top) : 0;
  for (Index cell = 0; cell < cells; cell++) grid->ends[cell] = 0;
  for (Index i = 0; i < count; i++) {
    const Box box = box_at(step, call, image, i);
    grid->ends[cell_of(grid, box.left, box.top)]++;
  }
  for (Index cell = 0, start = 0; cell < cells; cell++) {
    const Index room = grid->ends[cell];
    grid->starts[cell] = grid->ends[cell] = start;
    start += room;
  }
}

// For an overlap above t, no edge can be further from its fellow than (1 / t - 1) times the side.
INLINE int is_suppressed(Box box, Boxes kept, const Grid *grid, real threshold) {
  const Index side = grid->side;
  Index first = 0, last = side * side - 1;
  if (threshold > (real)1e-3 && side > 1) {
    const real reach = greatest(1 / threshold - 1, 0) + (real)0.01;  // The rest is for rounding.
    const real x = reach * span(box.left, box.right), y = reach * span(box.top, box.bottom);
    first = cell_of(grid, box.left - x, box.top - y);
    last = cell_of(grid, box.left + x, box.top + y);
  }
  for (Index row = first / side; row <= last / side; row++)
    for (Index cell = row * side + first % side; cell <= row * side + last % side; cell++)
      if (overlaps_any(box, kept, grid->starts[cell], grid->ends[cell], threshold)) return 1;
  return 0;
}

// Each member takes a box and tries it against those kept so far. Then the team's own boxes take
// turns, each of which, if it is kept, is tried against those after it. `parts` is the grid's side.
INLINE void suppress(const Routine *step, Call call, Index image, Index *workspace) {
  SHARED Grid grid;
  SHARED Index newest;
  const Index count = step->first.shape[1], most = step->result.shape[1], side = step->parts;
  const real threshold = ELEMENT(real, third, 0, 0, 0);
  real *edges = (real *)(workspace + count);
  const Boxes kept = {
      edges, edges + count, edges + 2 * count, edges + 3 * count, edges + 4 * count, workspace};
  if (MEMBER == 0) {
    grid.side = side, grid.starts = workspace + 6 * count, grid.ends = grid.starts + side * side;
    lay_grid(step, call, image, &grid);
  }
  meet();
  Index held = 0;
  for (Index first = 0; first < count && held < most; first += TEAM) {
    const Box box = box_at(step, call, image, fewer(first + MEMBER, count - 1));
    int stays = first + MEMBER < count && box.group >= 0;
    stays = stays && !is_suppressed(box, kept, &grid, threshold);
    for (Index turn = 0; turn < TEAM && held < most && any_member(MEMBER >= turn && stays);
         turn++) {
      if (MEMBER == turn && stays) {
        const Index at = newest = grid.ends[cell_of(&grid, box.left, box.top)]++;
        kept.left[at] = box.left, kept.top[at] = box.top, kept.right[at] = box.right;
        kept.bottom[at] = box.bottom, kept.area[at] = box.area, kept.group[at] = box.group;
        ELEMENT(Index, result, image, held, 0) = first + turn;
      }
      if (!any_member(MEMBER == turn && stays)) continue;
      if (MEMBER > turn && stays) stays = !overlaps_any(box, kept, newest, newest + 1, threshold);
      held++;
    }
  }
  IN_TEAM (i, most - held) ELEMENT(Index, result, image, held + i, 0) = -1;
}

typedef struct {
  Score score;
  Index row, col;
} Pair;  // The row is -1 if there is none.

INLINE int outranks(Pair a, Pair b) {
  if (a.row < 0 || b.row < 0) return a.row >= 0;
  return a.score != b.score ? a.score > b.score : a.row != b.row ? a.row < b.row : a.col < b.col;
}

// A column's best free row. No score is above `ceiling`, so the first that equals it will do.
INLINE Pair best_free(const Routine *step, Call call, Index image, const Index *taken, Index col,
                      Score ceiling) {
  Pair best = {-(Score)infinity(), -1, col};
  for (Index row = 0; row < step->first.shape[1] && best.score < ceiling; row++) {
    const Score score = ELEMENT(real, first, image, row, col);
    if (score > best.score && !taken[row]) best.score = score, best.row = row;
  }
  return best;
}

// Every column remembers its best row, and looks again only when another takes that row.
INLINE void match(const Routine *step, Call call, Index image, Index *workspace) {
  SHARED Pair offers[TEAM];
  const Index rows = step->first.shape[1], cols = step->first.shape[2];
  Index *taken = workspace, *matched = &ELEMENT(Index, result, image, 0, 0);
  Pair *best = (Pair *)(workspace + rows);
  IN_TEAM (row, rows) taken[row] = 0;
  meet();
  IN_TEAM (col, cols)
    matched[col] = -1, best[col] = best_free(step, call, image, taken, col, infinity());
  for (Index round = 0; round < step->most; round++) {
    Pair winner = {0, -1, 0};
    IN_TEAM (col, cols)
      if (outranks(best[col], winner)) winner = best[col];
    offers[MEMBER] = winner;
    meet();
    for (Index member = 0; member < fewer(TEAM, cols); member++)
      if (outranks(offers[member], winner)) winner = offers[member];
    if (winner.row < 0) break;
    if (MEMBER == winner.col % TEAM) taken[winner.row] = 1, matched[winner.col] = winner.row;
    meet();
    IN_TEAM (col, cols)
      if (col == winner.col) best[col].row = -1;
      else if (best[col].row == winner.row)
        best[col] = best_free(step, call, image, taken, col, best[col].score);
  }
}

INLINE void run_team(const Routine *step, Call call, Index team) {
  Index *workspace = (Index *)address(call, step->workspace) + team * step->words;
  const Index end = share(step->items, team + 1, step->teams);
  for (Index item = share(step->items, team, step->teams); item < end; item++) {
    ROUTINE(step, call, item, workspace);
    meet();
  }
}
