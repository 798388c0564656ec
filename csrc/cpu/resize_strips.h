// The resizer's vector kernel, written once over the operations that the including file defines:
// Levels (kLanes 16-bit lanes, in groups of 8), REIDSDK_KERNEL and the functions on them.
//
// Filtering across a row would need a gather for every tap. So a strip of kLanes source rows is
// transposed, which makes each source byte column one vector, whatever the pixel and channel order.
// It is filtered with plain multiplies and transposed back into a ring of rows. An output row is
// filtered down from the ring as soon as its taps are there, so the work stays in the cache.

// Calls body(n), where n is `taps` as a constant if it is a common count, so that loops unroll.
template <class Body>
void with_taps(int taps, const Body& body) {
  switch (taps) {
    case 1:
      return body(std::integral_constant<int, 1>{});
    case 2:
      return body(std::integral_constant<int, 2>{});
    case 3:
      return body(std::integral_constant<int, 3>{});
    case 4:
      return body(std::integral_constant<int, 4>{});
    case 5:
      return body(std::integral_constant<int, 5>{});
    case 6:
      return body(std::integral_constant<int, 6>{});
    default:
      return body(taps);
  }
}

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

// Makes strip[b] the levels of byte b in each of the kLanes `lines`.
REIDSDK_KERNEL void read_strip(const std::uint8_t* const* lines, std::int64_t length,
                               std::uint16_t* strip) {
  for (std::int64_t next = 0; next < length; next += 16) {
    const std::int64_t at = std::min(next, length - 16);  // never read past the row
    Levels pairs[8];
    for (int i = 0; i < 8; ++i) pairs[i] = load_groups(lines + i, at);
    transpose(pairs);
    for (int i = 0; i < 8; ++i) {
      store(strip + (at + 2 * i) * kLanes, first_bytes(pairs[i]));
      store(strip + (at + 2 * i + 1) * kLanes, second_bytes(pairs[i]));
    }
  }
}

// `red` is the first pixel's red vector in the strip; the two strides are in lanes.
template <class Count>
REIDSDK_KERNEL void filter_across(const std::uint16_t* red, std::int64_t pixel,
                                  std::int64_t channel, const Axis& columns, Count taps,
                                  std::uint16_t* out) {
  const std::uint32_t* weights = columns.weights.data();
  for (const int first : columns.first) {
    const std::uint16_t* source = red + first * pixel;
    Levels sums[3] = {};
    for (int k = 0; k < taps; ++k, source += pixel) {
      const Levels weight = broadcast(weights++);
      for (int c = 0; c < 3; ++c) sums[c] = add_term(sums[c], load(source + c * channel), weight);
    }
    for (int c = 0; c < 3; ++c, out += kLanes) store(out, sums[c]);
  }
}

// Turns `length` column vectors back into kLanes rows, `pitch` apart.
REIDSDK_KERNEL void write_strip(const std::uint16_t* strip, int length, std::uint16_t* rows,
                                std::int64_t pitch) {
  for (int at = 0; at < length; at += 8) {
    Levels block[8];
    for (int i = 0; i < 8; ++i) block[i] = load(strip + (at + i) * kLanes);
    transpose(block);
    for (int i = 0; i < 8; ++i) store_groups(rows + i * pitch + at, 8 * pitch, block[i]);
  }
}

// Source row y is at ring + (y & mask) * pitch.
template <class Count>
REIDSDK_KERNEL void filter_down(const std::uint16_t* ring, int mask, std::int64_t pitch,
                                const Axis& rows, Count taps, int begin, int end, int length,
                                std::uint8_t* crop) {
  for (int y = begin; y < end; ++y) {
    const std::uint16_t* lines[32];
    Levels weights[32];
    for (int k = 0; k < taps; ++k) {
      lines[k] = ring + ((rows.first[y] + k) & mask) * pitch;
      weights[k] = broadcast(&rows.weights[y * taps + k]);
    }
    std::uint8_t* out = crop + std::int64_t{y} * length;
    for (int next = 0; next < length; next += 2 * kLanes) {
      const int at = std::min(next, length - 2 * kLanes);
      Levels left = {}, right = {};
      for (int k = 0; k < taps; ++k) {
        left = add_term(left, load(lines[k] + at), weights[k]);
        right = add_term(right, load(lines[k] + at + kLanes), weights[k]);
      }
      store_bytes(out + at, left, right);
    }
  }
}

void resize_in_strips(const Image& image, const Axis& rows, const Axis& columns,
                      std::uint8_t* crop) {
  const RowBytes bytes(image);
  const int length = 3 * columns.size, height = static_cast<int>(image.height);
  const std::int64_t pitch = (length + 31) / 32 * 32;
  const int ring_rows = static_cast<int>(std::bit_ceil(unsigned(kLanes + rows.taps - 1)));

  const std::int64_t levels = (bytes.length + pitch) * kLanes + ring_rows * pitch;
  const std::unique_ptr<std::uint16_t[]> memory(new std::uint16_t[levels + 32]);
  std::uint16_t* ring = memory.get() + -reinterpret_cast<std::uintptr_t>(memory.get()) % 64 / 2;
  std::uint16_t* narrow = ring + ring_rows * pitch;
  std::uint16_t* wide = narrow + pitch * kLanes;
  std::fill(narrow + length * kLanes, wide, 0);

  for (int top = 0, done = 0; top < height; top += kLanes) {
    const std::uint8_t* lines[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      lines[i] = image.red + std::min(top + i, height - 1) * image.row_stride + bytes.lowest;
    }
    read_strip(lines, bytes.length, wide);
    with_taps(columns.taps, [&](auto taps) {
      filter_across(wide - bytes.lowest * kLanes, image.pixel_stride * kLanes,
                    image.channel_stride * kLanes, columns, taps, narrow);
    });
    write_strip(narrow, length, ring + (top & (ring_rows - 1)) * pitch, pitch);
    const int begin = done;
    while (done < rows.size && rows.first[done] + rows.taps <= top + kLanes) ++done;
    with_taps(rows.taps, [&](auto taps) {
      filter_down(ring, ring_rows - 1, pitch, rows, taps, begin, done, length, crop);
    });
  }
}
