// The resizer's vector kernel, written once over the operations that the including file defines:
// Levels (kLanes 16-bit lanes, in groups of 8), REIDSDK_KERNEL and the functions on them.
//
// It makes a strip of kLanes output rows at a time, so the work stays in the cache. Filtering down
// treats a source row as plain bytes. Filtering across would need a gather for every tap, so the
// strip is transposed first: each byte column is then one vector, whatever the pixel and channel
// order. The result is rounded to bytes and transposed back into the crop.

constexpr int kChunk = 2 * kLanes;  // the bytes in one vector

// Transposes each group's 8 x 8 lanes.
REIDSDK_KERNEL inline void transpose(Levels (&v)[8]) {
  for (int round = 0; round < 3; ++round) {
    Levels mixed[8];
    for (int i = 0; i < 4; ++i) {
      mixed[2 * i] = zip_low(v[i], v[i + 4]);
      mixed[2 * i + 1] = zip_high(v[i], v[i + 4]);
    }
    for (int i = 0; i < 8; ++i) v[i] = mixed[i];
  }
}

// Filters output rows top .. top + kLanes - 1 down. Each chunk of a row becomes two vectors: the
// levels of its even bytes and of its odd ones. The last chunk overlaps the one before, so that
// nothing past the row is read.
template <class Count>
REIDSDK_KERNEL void filter_down(const std::uint8_t* source, std::int64_t row_stride,
                                std::int64_t length, const Axis& rows, Count taps, int top,
                                std::uint16_t* strip, std::int64_t pitch) {
  for (int y = top; y < top + kLanes; ++y, strip += pitch) {
    const std::uint8_t* line = source + rows.first[y] * row_stride;
    // Rows are too short and far apart for the processor to fetch ahead by itself.
    const std::int64_t ahead =
        (rows.first[std::min(y + 2, rows.size - 1)] - rows.first[y]) * row_stride;
    Levels weights[32];
    for (int k = 0; k < taps; ++k) weights[k] = broadcast(&rows.weights[y * taps + k]);
    for (std::int64_t next = 0; next < length; next += kChunk) {
      const std::uint8_t* chunk = line + std::min(next, length - kChunk);
      for (int k = taps / 2; k < taps; ++k) __builtin_prefetch(chunk + k * row_stride + ahead);
      Levels even = {}, odd = {};
      for (int k = 0; k < taps; ++k) {
        const Levels pairs = load(chunk + k * row_stride);
        even = add_term(even, first_bytes(pairs), weights[k]);
        odd = add_term(odd, second_bytes(pairs), weights[k]);
      }
      store(strip + next, even);
      store(strip + next + kLanes, odd);
    }
  }
}

// Makes columns[b] the levels of byte b in each of the strip's rows.
REIDSDK_KERNEL void to_columns(const std::uint16_t* strip, std::int64_t pitch, std::int64_t length,
                               std::uint16_t* columns) {
  for (std::int64_t next = 0; next < length; next += kChunk) {
    for (int lane = 0; lane < kChunk; lane += 8) {
      const std::int64_t byte = std::min(next, length - kChunk) + lane % kLanes * 2 + lane / kLanes;
      Levels block[8];
      for (int i = 0; i < 8; ++i) {
        const std::uint16_t* row = strip + i * pitch + next + lane;
        block[i] = load_groups(row, 8 * pitch);
      }
      transpose(block);
      for (int i = 0; i < 8; ++i) store(columns + (byte + 2 * i) * kLanes, block[i]);
    }
  }
}

// `red` is the first pixel's red column; the two strides are in lanes.
template <class Count>
REIDSDK_KERNEL void filter_across(const std::uint16_t* red, std::int64_t pixel,
                                  std::int64_t channel, const Axis& columns, Count taps,
                                  std::uint16_t* out) {
  const std::uint32_t* weights = columns.weights.data();
  for (const int first : columns.first) {
    const std::uint16_t* source = red + first * pixel;
    Levels sums[3] = {half(), half(), half()};
    for (int k = 0; k < taps; ++k, source += pixel) {
      const Levels weight = broadcast(weights++);
      for (int c = 0; c < 3; ++c) sums[c] = add_term(sums[c], load(source + c * channel), weight);
    }
    for (int c = 0; c < 3; ++c, out += kLanes) store(out, sums[c]);
  }
}

// Writes the whole parts of `length` columns as kLanes rows of bytes.
REIDSDK_KERNEL void to_rows(const std::uint16_t* columns, std::int64_t length, std::uint8_t* rows) {
  for (std::int64_t next = 0; next < length; next += 16) {
    const std::int64_t at = std::min(next, length - 16);
    Levels pairs[8];
    for (int i = 0; i < 8; ++i) {
      const std::uint16_t* column = columns + (at + 2 * i) * kLanes;
      pairs[i] = whole_parts(load(column), load(column + kLanes));
    }
    transpose(pairs);
    for (int i = 0; i < 8; ++i) store_groups(rows + i * length + at, 8 * length, pairs[i]);
  }
}

void resize_in_strips(const Image& image, const Axis& rows, const Axis& columns,
                      std::uint8_t* crop) {
  const RowBytes bytes(image);
  const std::int64_t length = 3 * columns.size, pitch = (bytes.length + 31) / 32 * 32;
  const std::int64_t room = std::max(pitch, length) * kLanes;
  const std::unique_ptr<std::uint16_t[]> memory(new std::uint16_t[room + pitch * kLanes + 32]);
  std::uint16_t* strip = memory.get() + -reinterpret_cast<std::uintptr_t>(memory.get()) % 64 / 2;
  std::uint16_t* wide = strip + room;

  for (int next = 0; next < rows.size; next += kLanes) {
    const int top = std::min(next, rows.size - kLanes);
    with_taps(rows.taps, [&](auto taps) {
      filter_down(image.red + bytes.lowest, image.row_stride, bytes.length, rows, taps, top, strip,
                  pitch);
    });
    to_columns(strip, pitch, bytes.length, wide);
    with_taps(columns.taps, [&](auto taps) {
      filter_across(wide - bytes.lowest * kLanes, image.pixel_stride * kLanes,
                    image.channel_stride * kLanes, columns, taps, strip);
    });
    to_rows(strip, length, crop + top * length);
  }
}
