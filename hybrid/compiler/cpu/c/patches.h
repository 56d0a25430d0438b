// The windows that a convolution reads. A patch is (tap, channel).

typedef struct {
  Image x;
  Window window;
  Index channels, group_step, depth;  // Of one group. depth = taps * channels
  const Index *offsets;               // Of each element of a patch, from its first.
  const Index *shifts;                // [tap][3], from the patch's corner.
  Index row_step;                     // If patches are evenly spaced and all inside, else 0.
} Patches;

typedef struct {
  const real *first;  // May lie in the padding, outside the array.
  Index corner[3], is_inside;
} Patch;

// The patches of positions `row` to `row + rows`, counted through the whole batch.
static void locate(const Patches *patches, const real *x, Index row, Index rows, Patch *patch) {
  if (patches->row_step) {
    for (Index r = 0; r < rows; r++)
      patch[r].first = x + (row + r) * patches->row_step, patch[r].is_inside = 1;
    return;
  }
  const Window *w = &patches->window;
  Index last[3], line = row / w->positions[2], across = row % w->positions[2];
  for (int axis = 0; axis < 3; axis++)
    last[axis] = w->extents[axis] - (w->size[axis] - 1) * w->dilate[axis];
  const Index stride = w->stride[2], step = patches->x.steps[2];
  for (Patch *end = patch + rows; patch < end; line++, across = 0) {
    const Index plane = line / w->positions[1];
    const Index front = plane % w->positions[0] * w->stride[0] - w->pad[0];
    const Index top = line % w->positions[1] * w->stride[1] - w->pad[1];
    const real *start = x + plane / w->positions[0] * patches->x.batch_step +
                        front * patches->x.steps[0] + top * patches->x.steps[1];
    const int is_inside = front >= 0 && front < last[0] && top >= 0 && top < last[1];
    const Patch *stop = patch + min(end - patch, w->positions[2] - across);
    for (Index left = across * stride - w->pad[2]; patch < stop; left += stride)
      *patch++ = (Patch){
          start + left * step, {front, top, left}, is_inside & (left >= 0) & (left < last[2])};
  }
}

INLINE int tap_is_inside(const Patches *patches, const Patch *patch, Index tap) {
  int inside = 1;
  UNROLLED for (int axis = 0; axis < 3; axis++)
    inside &= (uint64_t)(patch->corner[axis] + patches->shifts[3 * tap + axis]) <
              (uint64_t)patches->window.extents[axis];
  return inside;
}

// Copies elements `k` to `k + count` of each patch into rows of `to`, with zeros for the padding.
static void gather(const Patches *patches, const Patch *patch, Index rows, Index k, Index count,
                   real *to, Index to_step) {
  const Index first_tap = k / patches->channels,
              first_run = (first_tap + 1) * patches->channels - k;
  const Index *offsets = patches->offsets + k;
  const int has_runs = patches->x.channel_step == 1 && patches->channels >= LANES;
  if (has_runs && count <= first_run && count % LANES == 0) {  // Whole vectors of one tap.
    for (Index r = 0; r < rows; r++, to += to_step) {
      const real *from = patch[r].first + offsets[0];
      const real *later = patch[min(r + 8, rows - 1)].first + offsets[0];
      const int inside = patch[r].is_inside || tap_is_inside(patches, patch + r, first_tap);
      for (Index i = 0; i < count; i += LANES) {
        __builtin_prefetch(later + i);
        store(to + i, inside ? load(from + i) : (Vector){0});
      }
    }
    return;
  }
  for (; rows > 0; rows--, patch++, to += to_step) {
    const real *x = patch->first;
    if (patch->is_inside && !has_runs) {
      for (Index i = 0; i < count; i++) to[i] = x[offsets[i]];
      continue;
    }
    for (Index i = 0, tap = first_tap, run = first_run; i < count;
         i += run, tap++, run = patches->channels) {
      run = min(run, count - i);
      const int inside = patch->is_inside || tap_is_inside(patches, patch, tap);
      if (!has_runs)
        for (Index j = i; j < i + run; j++) to[j] = inside ? x[offsets[j]] : 0;
      else if (inside) copy_run(to + i, x + offsets[i], run);
      else memset(to + i, 0, run * sizeof(real));
    }
  }
}
