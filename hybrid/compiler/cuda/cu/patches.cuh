// An array of (batch, channel, depth, height, width) as a matrix of windows. A row is a position,
// counted through the batch, and a column is a (tap, channel). Filters and plain matrices are
// cases of it. The build defines `real`.

// Along each axis, tap t of position o is at o * stride - pad + t * dilate, if that is in extents.
typedef struct {
  Index extents[3], positions[3], size[3], stride[3], dilate[3], pad[3];
} Window;

typedef struct {
  Ref ref;
  Index batch_step, channel_step, steps[3], group_step;  // In elements.
  Window window;
  Index channels;  // Of one group.
} Patches;

// A row's or a column's share of an element's place. The two add up.
struct Part {
  Index offset;
  int at[3];
};

INLINE Part row_of(const Patches &patches, Index row) {
  const Window &w = patches.window;
  Part part = {0, {0, 0, 0}};
#pragma unroll
  for (int axis = 2; axis >= 0; axis--) {
    part.at[axis] = row % w.positions[axis] * w.stride[axis] - w.pad[axis];
    part.offset += part.at[axis] * patches.steps[axis];
    row /= w.positions[axis];
  }
  part.offset += row * patches.batch_step;
  return part;
}

INLINE Part column_of(const Patches &patches, Index tap, Index channel) {
  Part part = {channel * patches.channel_step, {0, 0, 0}};
#pragma unroll
  for (int axis = 2; axis >= 0; axis--) {
    part.at[axis] = tap % patches.window.size[axis] * patches.window.dilate[axis];
    part.offset += part.at[axis] * patches.steps[axis];
    tap /= patches.window.size[axis];
  }
  return part;
}

INLINE Part column_of(const Patches &patches, Index column) {
  return column_of(patches, column / patches.channels, column % patches.channels);
}

INLINE bool is_inside(const Patches &patches, const Part &a, const Part &b) {
  bool inside = true;
#pragma unroll
  for (int axis = 0; axis < 3; axis++)
    inside &= (unsigned)(a.at[axis] + b.at[axis]) < (unsigned)patches.window.extents[axis];
  return inside;
}

INLINE const real *data_of(Slots slots, const Patches &patches, Index group = 0) {
  return (const real *)address(slots, patches.ref) + group * patches.group_step;
}

// The padding reads as zero.
INLINE real element_of(const Patches &patches, const real *data, const Part &a, const Part &b) {
  return is_inside(patches, a, b) ? data[a.offset + b.offset] : 0;
}

INLINE Index taps_of(const Window &w) { return w.size[0] * w.size[1] * w.size[2]; }
