// Kernels in plain C++, for any processor.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cpu/kernels.h"

namespace thinbit::cpu {
namespace {

/// The codes of a block, row by row.
using RowCodes = PerRow<std::array<std::uint8_t, kBlockColumns>>;

template <std::size_t Bits>
RowCodes unpack_rows(const CodeBlock<Bits>& block) {
  RowCodes rows;
  for (std::size_t quad = 0; quad < kBlockQuads; ++quad) {
    const QuadBytes codes = block.unpack(quad);
    for (std::size_t row = 0; row < kTileRows; ++row) {
      std::memcpy(&rows[row][quad * kQuadColumns], &codes[row * kQuadColumns], kQuadColumns);
    }
  }
  return rows;
}

void look_up(RowCodes& rows) {
  for (auto& row : rows) {
    for (std::uint8_t& code : row) code = kCodeTable[code];
  }
}

struct RunScales {
  float stride;
  float zero;
  PerRow<float> scale;
  PerRow<float> minimum;
};

/// Kept out of line, because all layouts share its three forms.
template <std::size_t RunColumns, std::size_t ScaleColumns>
[[gnu::noinline]] void add_run(const RowCodes& codes, std::size_t run, const RunScales& scales,
                               std::span<const QuantizedBlock> tokens, PerRow<float>* sums) {
  for (const QuantizedBlock& input : tokens) {
    PerRow<float> products{};
    for (std::size_t part = 0; part < RunColumns / ScaleColumns; ++part) {
      const std::size_t first = (run * RunColumns) + (part * ScaleColumns);
      PerRow<int> dots{};
      for (std::size_t row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 1  // unrolled, it would not be vectorised
        for (std::size_t i = 0; i < ScaleColumns; ++i) {
          dots[row] += codes[row][first + i] * input.codes[first + i];
        }
      }
      for (std::size_t row = 0; row < kTileRows; ++row) {
        products[row] += input.scales[first / kHalfBlock] * static_cast<float>(dots[row]);
      }
    }
    const float sum = input.run_sum<RunColumns>(run);
    for (std::size_t row = 0; row < kTileRows; ++row) {
      const float product = (scales.stride * products[row]) - (scales.zero * sum);
      (*sums)[row] += (scales.scale[row] * product) + (scales.minimum[row] * sum);
    }
    ++sums;
  }
}

template <Layout L>
void add_slice(const TileSlice<L>& slice, const QuantizedBlock* input, std::size_t tokens,
               PerRow<float>* sums) {
#pragma GCC unroll 1
  for (std::size_t block = 0; block < kSliceBlocks; ++block) {
    RowCodes codes = unpack_rows(slice.blocks[block]);
    if constexpr (L.table) look_up(codes);
    for (std::size_t run = 0; run < TileSlice<L>::kBlockRuns; ++run) {
      const std::size_t group = TileSlice<L>::group_of(block, run);
      RunScales scales{.stride = L.stride, .zero = L.zero};
#pragma GCC unroll 1
      for (std::size_t row = 0; row < kTileRows; ++row) {
        scales.scale[row] = slice.scale(group, row);
        scales.minimum[row] = slice.minimum(group, row);
      }
      add_run<TileSlice<L>::kRunColumns, L.activation_block()>(
          codes, run, scales, {input + (block * tokens), tokens}, sums);
    }
  }
}

template <Layout L>
void add_float_block(const TileColumn<L>* columns, std::span<const FloatBlock> tokens,
                     PerRow<float>* sums) {
  std::array<PerRow<float>, kBlockColumns> weights;
  for (std::size_t i = 0; i < kBlockColumns; ++i) {
    std::ranges::transform(columns[i], weights[i].begin(), widen<FloatCode<L>>);
  }
  for (const FloatBlock& input : tokens) {
    PerRow<float> dots{};
    for (std::size_t i = 0; i < kBlockColumns; ++i) {
#pragma GCC unroll 1
      for (std::size_t row = 0; row < kTileRows; ++row) dots[row] += weights[i][row] * input[i];
    }
    for (std::size_t row = 0; row < kTileRows; ++row) (*sums)[row] += dots[row];
    ++sums;
  }
}

template <Layout L>
void multiply(const void* tile, const Activations& input, PerRow<float>* sums) {
  std::fill_n(sums, input.tokens, PerRow<float>{});
  if constexpr (L.is_integer()) {
    for (std::size_t slice = 0; slice < ceil_div(input.columns, kSliceWeights); ++slice) {
      add_slice<L>(static_cast<const TileSlice<L>*>(tile)[slice],
                   input.quantized_for(L) + (slice * kSliceBlocks * input.tokens), input.tokens,
                   sums);
    }
  } else {
    for (std::size_t block = 0; block < ceil_div(input.columns, kBlockColumns); ++block) {
      add_float_block<L>(static_cast<const TileColumn<L>*>(tile) + (block * kBlockColumns),
                         {input.floats + (block * input.tokens), input.tokens}, sums);
    }
  }
}

MultiplyTile multiply_for(const Layout& layout) {
  MultiplyTile kernel = nullptr;
  with_layout(layout, [&]<Layout L>(const char*) { kernel = multiply<L>; });
  return kernel;
}

template <KvType Type>
float cached_value(const std::byte* row, std::size_t index) {
  if constexpr (Type == KvType::kF16) {
    return to_float(reinterpret_cast<const Half*>(row)[index]);
  } else if constexpr (Type == KvType::kQ8) {
    return static_cast<std::int8_t>(row[index]);
  } else {
    const std::byte on_top = row[index / 2] << (index % 2 == 0 ? 4 : 0);
    return static_cast<float>(static_cast<std::int8_t>(on_top) >> 4);
  }
}

template <KvType Type>
void add_rows_of(std::span<const float> weights, const std::byte* rows, std::span<float> sums) {
  for (const float weight : weights) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += weight * cached_value<Type>(rows, i);
    rows += sums.size() * code_bits(Type) / 8;
  }
}

void add_rows(std::span<const float> weights, KvType type, const std::byte* rows,
              std::span<float> sums) {
  switch (type) {
    case KvType::kF16:
      add_rows_of<KvType::kF16>(weights, rows, sums);
      break;
    case KvType::kQ8:
      add_rows_of<KvType::kQ8>(weights, rows, sums);
      break;
    case KvType::kQ4:
      add_rows_of<KvType::kQ4>(weights, rows, sums);
      break;
  }
}

}  // namespace

const Kernels& scalar_kernels() {
  static constexpr Kernels kKernels{"scalar", multiply_for, add_rows, apply_delta_rule};
  return kKernels;
}

}  // namespace thinbit::cpu
