#include "formats/quantize/random_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

#include "base/checked.h"
#include "base/error.h"

namespace thinbit {
namespace {

/// SplitMix64. The standard distributions differ between libraries, and its engines are slower.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    state_ += 0x9e3779b97f4a7c15U;
    std::uint64_t mixed = (state_ ^ state_ >> 30) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebU;
    return mixed ^ mixed >> 31;
  }

  /// In [0, 1).
  float fraction() { return static_cast<float>(bits() >> 40) * 0x1p-24F; }

 private:
  std::uint64_t state_;
};

template <class T>
void put(std::span<std::byte> bytes, std::size_t offset, T value) {
  std::memcpy(&bytes[offset], &value, sizeof value);
}

bool is_ternary(const Layout& layout) { return layout.bits == 2 && layout.is_low_bit(); }

/// Whether codes take less than their layout's bits. Any byte is then five balanced digits.
bool is_base3(const TensorType& type) {
  return type.block_bytes * 8 < type.block_weights * static_cast<std::size_t>(type.layout.bits);
}

void fill_codes(const TensorType& type, std::span<std::byte> bytes, Random& random) {
  for (std::size_t i = 0; i < bytes.size(); i += sizeof(std::uint64_t)) {
    std::uint64_t word = random.bits();
    // Code 3 has no negative counterpart. It must be rare, or every row would lean the same way.
    if (is_ternary(type.layout) && !is_base3(type) && random.bits() % 32 != 0) {
      word &= ~((word & 0x5555555555555555U) << 1);
    }
    std::memcpy(&bytes[i], &word, std::min(sizeof word, bytes.size() - i));
  }
}

struct Scales {
  float scale = 0;
  float minimum = 0;
};

void put_scales(const TensorType& type, std::span<std::byte> block, Scales scales) {
  if (type.set_scale != nullptr) {
    type.set_scale(to_half(scales.scale), block.data());
  } else {
    put(block, type.scale_offset, to_half(scales.scale));
  }
  if (type.layout.has_minimum) put(block, type.minimum_offset, to_half(scales.minimum));
}

struct Moments {
  float mean = 0;
  float mean_square = 0;
};

/// The moments of the weights of random blocks that all have these scales.
Moments measure(const TensorType& type, Scales scales) {
  std::vector<float> values(8192);
  std::vector<std::byte> bytes(type.row_bytes(values.size()));
  Random random(0);
  fill_codes(type, bytes, random);
  for (std::size_t i = 0; i < bytes.size(); i += type.block_bytes) {
    put_scales(type, std::span(bytes).subspan(i), scales);
  }
  dequantize(type, bytes, values);
  Moments moments;
  for (const float value : values) {
    moments.mean += value / static_cast<float>(values.size());
    moments.mean_square += value * value / static_cast<float>(values.size());
  }
  return moments;
}

/// The scales that give random blocks a mean square of one and, with a minimum, a mean of zero.
Scales unit_scales(const TensorType& type) {
  float minimum = 0;
  if (type.layout.has_minimum) minimum = -measure(type, {1, 0}).mean / measure(type, {0, 1}).mean;
  const float size = std::sqrt(measure(type, {1, minimum}).mean_square);
  return {1 / size, minimum / size};
}

void fill_blocks(const TensorType& type, std::span<std::byte> bytes, float size, Random& random) {
  const Scales unit = unit_scales(type);
  fill_codes(type, bytes, random);
  for (std::size_t i = 0; i < bytes.size(); i += type.block_bytes) {
    float factor = size * (0.5F + random.fraction());
    // Ternary scales stay positive, since that is how a file's field order is recognised.
    if (!is_ternary(type.layout) && random.bits() % 2 == 0) factor = -factor;
    const float shift = 0.9F + 0.2F * random.fraction();
    put_scales(type, bytes.subspan(i), {factor * unit.scale, factor * shift * unit.minimum});
  }
}

/// Gives each group the 8-bit float scale that is nearest to a random one.
void fill_fp4_blocks(const TensorType& type, std::span<std::byte> bytes, float size,
                     Random& random) {
  const Layout& layout = type.layout;
  float mean_square = 0;
  for (int code = 0; code < 16; ++code) {
    mean_square += static_cast<float>(layout.level(code) * layout.level(code)) / 16;
  }
  std::vector<float> midpoints(layout.scales == ScaleKind::kE8M0 ? 254 : 126);  // short of NaN
  for (std::size_t i = 0; i < midpoints.size(); ++i) {
    midpoints[i] = (sub_scale_factor(layout, i) + sub_scale_factor(layout, i + 1)) / 2;
  }
  fill_codes(type, bytes, random);
  for (std::size_t i = 0; i < bytes.size(); i += type.block_bytes) {
    for (std::size_t group = 0; group < type.block_weights / layout.group; ++group) {
      const float scale = size * (0.5F + random.fraction()) / std::sqrt(mean_square);
      bytes[i + type.scale_offset + group] =
          static_cast<std::byte>(std::ranges::lower_bound(midpoints, scale) - midpoints.begin());
    }
  }
}

void fill_floats(const TensorType& type, std::span<std::byte> bytes, float size, Random& random) {
  for (std::size_t i = 0; i < bytes.size(); i += type.block_bytes) {
    const float value = size * std::sqrt(12.0F) * (random.fraction() - 0.5F);
    if (type.layout.kind == CodeKind::kHalf) {
      put(bytes, i, to_half(value));
    } else if (type.layout.kind == CodeKind::kBFloat16) {
      put(bytes, i, static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16));
    } else {
      put(bytes, i, value);
    }
  }
}

}  // namespace

std::vector<std::byte> random_matrix_bytes(const TensorType& type, std::size_t rows,
                                           std::size_t columns, std::uint64_t seed) {
  if (columns % type.block_weights != 0) {
    fail("{} columns are not a whole number of {} blocks of {}", columns, type.name,
         type.block_weights);
  }
  std::vector<std::byte> bytes(checked_mul(rows, type.row_bytes(columns), "the matrix"));
  const float size = 1 / std::sqrt(static_cast<float>(columns));
  Random random(seed);
  if (!type.layout.is_integer()) {
    fill_floats(type, bytes, size, random);
  } else if (type.layout.has_half_scales()) {
    fill_blocks(type, bytes, size, random);
  } else {
    fill_fp4_blocks(type, bytes, size, random);
  }
  return bytes;
}

}  // namespace thinbit
