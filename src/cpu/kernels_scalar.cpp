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

struct RunScales {
  float stride;
  float zero;
  PerRow<float> scale;
  PerRow<float> minimum;
};

/// Kept out of line, because all layouts share its two forms.
template <std::size_t RunColumns>
[[gnu::noinline]] void add_run(const RowCodes& codes, std::size_t run, const RunScales& scales,
                               std::span<const QuantizedBlock> tokens, PerRow<float>* sums) {
  const std::size_t first = run * RunColumns;
  for (const QuantizedBlock& input : tokens) {
    PerRow<int> dots{};
    for (std::size_t row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 1  // unrolled, it would not be vectorised
      for (std::size_t i = 0; i < RunColumns; ++i) {
        dots[row] += codes[row][first + i] * input.codes[first + i];
      }
    }
    const float sum = input.run_sum<RunColumns>(run);
    for (std::size_t row = 0; row < kTileRows; ++row) {
      const float product = (scales.stride * static_cast<float>(dots[row])) - (scales.zero * sum);
      (*sums)[row] += input.scale * ((scales.scale[row] * product) + (scales.minimum[row] * sum));
    }
    ++sums;
  }
}

template <Layout L>
void add_slice(const TileSlice<L>& slice, const QuantizedBlock* input, std::size_t tokens,
               PerRow<float>* sums) {
#pragma GCC unroll 1
  for (std::size_t block = 0; block < kSliceBlocks; ++block) {
    const RowCodes codes = unpack_rows(slice.blocks[block]);
    for (std::size_t run = 0; run < TileSlice<L>::kBlockRuns; ++run) {
      const std::size_t group = TileSlice<L>::group_of(block, run);
      RunScales scales{.stride = L.stride, .zero = L.zero};
#pragma GCC unroll 1
      for (std::size_t row = 0; row < kTileRows; ++row) {
        scales.scale[row] = slice.scale(group, row);
        scales.minimum[row] = slice.minimum(group, row);
      }
      add_run<TileSlice<L>::kRunColumns>(codes, run, scales, {input + (block * tokens), tokens},
                                         sums);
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
                   input.quantized + (slice * kSliceBlocks * input.tokens), input.tokens, sums);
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

void add_rows(std::span<const float> weights, const Half* rows, std::span<float> sums) {
  for (const float weight : weights) {
    for (float& sum : sums) sum += weight * to_float(*rows++);
  }
}

}  // namespace

const Kernels& scalar_kernels() {
  static constexpr Kernels kKernels{"scalar", multiply_for, add_rows};
  return kKernels;
}

}  // namespace thinbit::cpu
