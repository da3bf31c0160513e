#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "formats/tensor_type.h"

namespace thinbit {
namespace {

template <class Stored>
void widen(std::span<const std::byte> row, std::span<float> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, &row[i * sizeof stored], sizeof stored);
    values[i] = to_float(stored);
  }
}

/// What each weight's scale is multiplied by.
using Levels = std::array<int, kSliceWeights>;

template <Codebook kCodebook>
Levels codebook_levels(const Slice& slice) {
  constexpr std::size_t kWeights = entry_weights(kCodebook);
  Levels levels;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    const unsigned index = value_index<kCodebook>(slice.entries[i / kWeights], i % kWeights);
    const bool is_flipped = (slice.signs[i / 8] >> (i % 8) & 1) != 0;
    levels[i] = codebook_level(kCodebook, grid_of<kCodebook>().values[index], is_flipped);
  }
  return levels;
}

Levels levels_of(const Layout& layout, const Slice& slice) {
  Levels levels;
  if (layout.kind == CodeKind::kCodebook) {
    with_layout(layout, [&]<Layout L>(const char*) {
      if constexpr (L.kind == CodeKind::kCodebook) levels = codebook_levels<L.codebook>(slice);
    });
  } else if (layout.kind == CodeKind::kTable) {
    std::array<int, 16> table;
    for (int code = 0; code < 16; ++code) table[code] = layout.level(code);
    std::ranges::transform(slice.codes, levels.begin(), [&](int code) { return table[code]; });
  } else {
    std::ranges::transform(slice.codes, levels.begin(),
                           [&](int code) { return layout.level(code); });
  }
  return levels;
}

void expand_blocks(const TensorType& type, std::span<const std::byte> row,
                   std::span<float> values) {
  std::array<Slice, 8> slices{};
  constexpr std::size_t kStep = slices.size() * kSliceWeights;
  for (std::size_t start = 0; start < values.size(); start += kStep) {
    const std::size_t count = std::min(kStep, values.size() - start);
    type.read_slices(row.subspan(type.row_bytes(start), type.row_bytes(count)), slices.data());
    for (std::size_t done = 0; done < count; done += kSliceWeights) {
      dequantize(type.layout, slices[done / kSliceWeights],
                 values.subspan(start + done, std::min(kSliceWeights, count - done)));
    }
  }
}

}  // namespace

float sub_scale_factor(const Layout& layout, std::uint8_t bits) {
  switch (layout.scales) {
    case ScaleKind::kHalf:
      break;
    case ScaleKind::kTwoLevel:
      return static_cast<std::int8_t>(bits);
    case ScaleKind::kOdd:
      return static_cast<float>(2 * bits + 1) / static_cast<float>(1 << layout.odd_shift);
    case ScaleKind::kE8M0:
      return std::ldexp(1.0F, bits - 128);
    case ScaleKind::kE4M3:
      // In the bits of an fp16 number, an E4M3 number is 256 times too small.
      return 128 * to_float(Half{static_cast<std::uint16_t>(bits << 7)});
  }
  return 1;
}

void dequantize(const Layout& layout, const Slice& slice, std::span<float> values) {
  const Levels levels = levels_of(layout, slice);
  const auto group_size = static_cast<std::size_t>(layout.group);
  const bool has_sub_scales = layout.scales != ScaleKind::kHalf;
  for (std::size_t group = 0; group * group_size < values.size(); ++group) {
    const std::size_t outer = has_sub_scales ? 0 : group;
    float scale = layout.has_half_scales() ? to_float(slice.scales[outer]) : 1;
    if (has_sub_scales) scale *= sub_scale_factor(layout, slice.sub_scales[group]);

    // Adding -0 changes nothing, whereas adding +0 would lose the sign of a zero weight.
    float minimum = -0.0F;
    if (layout.has_minimum) {
      minimum = to_float(slice.minima[outer]);
      if (has_sub_scales) minimum *= static_cast<float>(slice.sub_minima[group]);
    }
    for (std::size_t i = group * group_size; i < (group + 1) * group_size; ++i) {
      values[i] = scale * static_cast<float>(levels[i]) + minimum;
    }
  }
}

void dequantize(const TensorType& type, std::span<const std::byte> row, std::span<float> values) {
  const std::size_t count = row.size() / type.block_bytes * type.block_weights;
  if (values.size() < count) {
    fail("{} weights of type {} do not fit in {} floats", count, type.name, values.size());
  }
  values = values.first(count);
  switch (type.layout.kind) {
    case CodeKind::kBits:
    case CodeKind::kBase3:
    case CodeKind::kTable:
    case CodeKind::kCodebook:
      expand_blocks(type, row, values);
      break;
    case CodeKind::kHalf:
      widen<Half>(row, values);
      break;
    case CodeKind::kBFloat16:
      widen<BFloat16>(row, values);
      break;
    case CodeKind::kFloat:
      std::ranges::copy(row.first(values.size_bytes()), std::as_writable_bytes(values).begin());
      break;
  }
}

}  // namespace thinbit
