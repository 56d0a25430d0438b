// Windows that treat each channel by itself: depthwise convolution, its filter gradient, and
// pooling. Channels are adjacent, and are the vector lanes. A line is one (sample, depth, height).

// The channels taken together, which is the length of a row of results.
enum { WIDE = 4 * PANEL };

typedef struct {
  Index first, end;
} Range;

// The i in 0..count for which start + i * step is in 0..extent.
INLINE Range inside(Index start, Index step, Index count, Index extent) {
  const Index first = start >= 0 ? 0 : ceil_div(-start, step);
  const int fits = start + (count - 1) * step < extent;
  return (Range){first, fits ? count : start >= extent ? 0 : ceil_div(extent - start, step)};
}

INLINE Range taps_inside(const Window *w, int axis, Index position) {
  return inside(position * w->stride[axis] - w->pad[axis], w->dilate[axis], w->size[axis],
                w->extents[axis]);
}

// A line of the source that a line of the result reads, and the number of its first tap.
typedef struct {
  Index offset, tap;
} Source;

static Index sources_of(const Window *w, const Image *x, Index line, Source *found) {
  const Index height = line % w->positions[1], depth = line / w->positions[1] % w->positions[0];
  const Index sample = line / w->positions[1] / w->positions[0];
  const Range deep = taps_inside(w, 0, depth), down = taps_inside(w, 1, height);
  Index count = 0;
  for (Index i = deep.first; i < deep.end; i++)
    for (Index j = down.first; j < down.end; j++) {
      const Index plane = depth * w->stride[0] - w->pad[0] + i * w->dilate[0];
      const Index row = height * w->stride[1] - w->pad[1] + j * w->dilate[1];
      found[count++] = (Source){sample * x->batch_step + plane * x->steps[0] + row * x->steps[1],
                                (i * w->size[1] + j) * w->size[2]};
    }
  return count;
}

INLINE Index offset_in(const Image *image, const Index extents[3], Index line) {
  const Index plane = line / extents[1];
  return plane / extents[0] * image->batch_step + plane % extents[0] * image->steps[0] +
         line % extents[1] * image->steps[1];
}

typedef struct {
  Image x, second;  // The second is the packed filters, the outputs' gradient, or the chosen taps.
  Window window;
  Loop store;
  Rows result;  // To fetch before the hook writes to it.
  Index channels, lines, parts;  // Lines are divided among `parts` tasks, or splits.
  Index ahead;                   // The elements by which a depthwise loop prefetches.
  Index mode;
} Channelwise;
