// An array of (batch, channel, depth, height, width) as a matrix of windows. A row is a position,
// counted through the batch, and a column is a (tap, channel). Filters and plain matrices are
// cases of it.
//
// The build defines `real` for sums, `First` and `Second` for the operands as they are stored, and
// `Number`, which is `int` if every count and every offset in elements is below 2^31.

// Along each axis, tap t of position o is at o * stride - pad + t * dilate, if that is in extents.
typedef struct {
  Divisor extents[3], positions[3], size[3], stride[3];
  Index dilate[3], pad[3];
} Window;

typedef struct {
  Ref ref;
  Index batch_step, channel_step, steps[3], group_step;  // In elements.
  Window window;
  Divisor channels;  // Of one group.
} Patches;

// A row's or a column's share of an element's place. The two add up.
struct Part {
  Number offset;
  int at[3];
};

INLINE Part row_of(const Patches &patches, Number row) {
  const Window &w = patches.window;
  Part part = {0, {0, 0, 0}};
#pragma unroll
  for (int axis = 2; axis >= 0; axis--) {
    const int position = take_remainder(row, w.positions[axis]);
    part.at[axis] = position * (int)w.stride[axis].by - (int)w.pad[axis];
    part.offset += part.at[axis] * (Number)patches.steps[axis];
  }
  part.offset += row * (Number)patches.batch_step;
  return part;
}

INLINE Part column_of(const Patches &patches, Number tap, Number channel) {
  Part part = {channel * (Number)patches.channel_step, {0, 0, 0}};
#pragma unroll
  for (int axis = 2; axis >= 0; axis--) {
    part.at[axis] = take_remainder(tap, patches.window.size[axis]) * (int)patches.window.dilate[axis];
    part.offset += part.at[axis] * (Number)patches.steps[axis];
  }
  return part;
}

INLINE Part column_of(const Patches &patches, Number column) {
  const Number channel = take_remainder(column, patches.channels);
  return column_of(patches, column, channel);
}

INLINE bool is_inside(const Patches &patches, const Part &a, const Part &b) {
  bool inside = true;
#pragma unroll
  for (int axis = 0; axis < 3; axis++)
    inside &= (unsigned)(a.at[axis] + b.at[axis]) < (unsigned)patches.window.extents[axis].by;
  return inside;
}

template <class T>
INLINE const T *data_of(Slots slots, const Patches &patches, Index group = 0) {
  return (const T *)address(slots, patches.ref) + group * patches.group_step;
}

INLINE float widened(unsigned short half) { return from_half(half); }
INLINE float widened(short half) { return from_bfloat(half); }
template <class T>
INLINE T widened(T x) {
  return x;
}

// The padding reads as zero.
template <class T>
INLINE real element_of(const Patches &patches, const T *data, const Part &a, const Part &b) {
  return is_inside(patches, a, b) ? widened(data[a.offset + b.offset]) : 0;
}

INLINE Number taps_of(const Window &w) { return w.size[0].by * w.size[1].by * w.size[2].by; }
