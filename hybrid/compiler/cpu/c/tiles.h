// Taking tiles of an image into Winograd's domain, as [block of channels][point][tile][channel].
//
// A volume is a batch of planes. Its filters are cut into pieces of 1 x 3 x 3, and what lies under
// each piece counts as more channels. Under a dilated filter, a tile's pixels lie as far apart as
// its taps, and tiles interleave.

typedef struct {
  Image image;  // Channels are adjacent.
  Index extents[3], pad[3];
  Index planes, stride;          // In depth: the outputs of a sample, and the step between them.
  Index channels;                // Of all pieces. Each has `piece_channels` of them,
  Index piece_channels, filled;  // of which the image fills the first.
  const Index *shifts;           // [piece][3], from a window's corner.
  Index m, down, across;         // The side of a tile of outputs, and how many a plane has.
  const Index *tops, *lefts;     // Where each of those starts.
  Index dilate[2];
  Index width, gap;       // The channels of a block, and the unused elements after a tile's.
  Index point_step;
  Ref shared;         // Where they are kept if a step of their own makes them.
  const real *zeros;  // As many as there are channels, in whole vectors.
} Tiles;

typedef struct {
  Index sample, row, col;  // Planes are counted as samples.
} Tile;

INLINE Tile tile_at(const Tiles *tiles, Index number) {
  const Index line = number / tiles->across;
  return (Tile){line / tiles->down, line % tiles->down, number % tiles->across};
}

INLINE Tile tile_after(const Tiles *tiles, Tile tile) {
  if (++tile.col < tiles->across) return tile;
  if (++tile.row < tiles->down) return (Tile){tile.sample, tile.row, 0};
  return (Tile){tile.sample + 1, 0, 0};
}

INLINE Index point_count(const Tiles *tiles) { return (tiles->m + 2) * (tiles->m + 2); }
INLINE Index block_step(const Tiles *tiles) { return point_count(tiles) * tiles->point_step; }
INLINE Index tile_step(const Tiles *tiles, Index channel) {
  return min(tiles->width, whole_vectors(tiles->channels - channel)) + tiles->gap;
}

typedef const real *Pixels[LARGEST_SIDE][LARGEST_SIDE];

// One vector of channels. An output's gradient has m x m pixels, and an input two more each way.
INLINE void transform_vector(const int m, const int is_input, const int is_whole, Pixels pixels,
                             Index channel, Index count, Index later, real *to, Index point_step) {
  const int side = m + 2, given = is_input ? side : m;
  Vector half[LARGEST_SIDE][LARGEST_SIDE], line[LARGEST_SIDE];
  UNROLLED for (int j = 0; j < given; j++) {
    UNROLLED for (int i = 0; i < given; i++) {
      if (j < m) __builtin_prefetch(pixels[i][j] + channel + later);
      const real *from = pixels[i][j] + channel;
      line[i] = is_whole ? load(from) : load_padded(from, count);
    }
    (is_input ? transform_input : spread_output)(m, line, &half[0][j], LARGEST_SIDE);
  }
  UNROLLED for (int i = 0; i < side; i++) {
    (is_input ? transform_input : spread_output)(m, half[i], line, 1);
    UNROLLED for (int j = 0; j < side; j++, to += point_step) store(to, line[j]);
  }
}

// The pixels of a tile for one piece of the filters. Any of them may lie in the padding.
INLINE void find_pixels(const Tiles *tiles, const real *x, const int given, Tile tile, Index piece,
                        Pixels pixels) {
  const Image *image = &tiles->image;
  const Index sample = tiles->planes == 1 ? tile.sample : tile.sample / tiles->planes;
  const Index *shift = tiles->shifts + 3 * piece;
  const Index plane =
      (tile.sample - sample * tiles->planes) * tiles->stride - tiles->pad[0] + shift[0];
  const Index top = tiles->tops[tile.row] - tiles->pad[1] + shift[1];
  const Index left = tiles->lefts[tile.col] - tiles->pad[2] + shift[2];
  const uint64_t rows = (uint64_t)plane < (uint64_t)tiles->extents[0] ? tiles->extents[1] : 0;
  x += sample * image->batch_step + plane * image->steps[0];
  for (int i = 0; i < given; i++) {
    const Index row = top + i * tiles->dilate[0];
    const real *line = x + row * image->steps[1];
    const uint64_t cols = (uint64_t)row < rows ? tiles->extents[2] : 0;
    UNROLLED for (int j = 0; j < given; j++) {
      const Index col = left + j * tiles->dilate[1];
      pixels[i][j] = (uint64_t)col < cols ? line + col * image->steps[2] : tiles->zeros;
    }
  }
}

// Tiles `first` to `first + count` go to places from `place` on. `start` begins a block.
INLINE void transform_tiles(const Tiles *tiles, const Frame *frame, const int m, const int is_input,
                            Index first, Index count, Index start, Index end, real *to,
                            Index place) {
  const real *x = address(frame, tiles->image.ref);
  const int given = is_input ? m + 2 : m;
  const Index later = given * tiles->image.steps[2], point_step = tiles->point_step;
  const Index first_piece = start / tiles->piece_channels, filled = tiles->filled;
  Tile tile = tile_at(tiles, first);
  for (; count > 0; count--, place++, tile = tile_after(tiles, tile)) {
    Pixels pixels;
    Index piece = first_piece, at = start - piece * tiles->piece_channels;  // The image's channel.
    find_pixels(tiles, x, given, tile, piece, pixels);
    real *block = to;
    for (Index c = start; c < end; block += block_step(tiles)) {
      real *own = block + place * tile_step(tiles, c);
      for (const Index stop = min(end, c + tiles->width); c < stop; c += LANES) {
        if (at >= filled) find_pixels(tiles, x, given, tile, ++piece, pixels), at = 0;
        if (at + LANES <= filled)
          transform_vector(m, is_input, 1, pixels, at, 0, later, own, point_step);
        else transform_vector(m, is_input, 0, pixels, at, filled - at, later, own, point_step);
        at += LANES, own += LANES;
      }
    }
  }
}

#define DEFINE_TRANSFORM(name, is_input)                                                        \
  static void name(const Tiles *tiles, const Frame *frame, Index first, Index count, Index start, \
                   Index end, real *to, Index place) {                                          \
    transform_tiles(tiles, frame, M, is_input, first, count, start, end, to, place);            \
  }
