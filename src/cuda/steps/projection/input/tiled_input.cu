// Norms, rotates and quantises a matmul's input into tiles. A block takes a token, or a slab of it.
#include "cuda/device/hadamard.cuh"
#include "cuda/device/stage_ring.cuh"
#include "cuda/steps/projection/input/input_rows.cuh"
#include "cuda/steps/projection/input/tile_writer.cuh"
#include "cuda/weights/float_tile.cuh"

namespace thinbit::cuda {
namespace {

extern __shared__ __align__(16) float exchange[];  // see hadamard()

/// This block's row of the input, and its place among the tiles' tokens. For experts it is known
/// once the predecessor has finished, and may be that of no token.
__device__ SortedPair own_token(const TiledInputParams& p) {
  const int index = static_cast<int>(blockIdx.x);
  if (p.experts.tiles == nullptr) return {index, index};
  const SortedPair pair = p.experts.pairs[index];
  return {p.experts.gathers || pair.token < 0 ? pair.token : index, pair.slot};
}

/// Where a token lies among fp16 tiles.
struct TokenPlace {
  __device__ TokenPlace(const TileTarget& target, unsigned index)
      : tile_tokens(target.form.tile_tokens),
        tile_bytes(tile_tokens * tile_token_bytes(InputKind::kHalf)),
        slot(static_cast<int>(index % tile_tokens)),
        first_tile(target.tiles + static_cast<std::ptrdiff_t>(index / tile_tokens) *
                                      target.column_tiles * tile_bytes) {}

  [[nodiscard]] __device__ std::byte* tile(int index) const {
    return first_tile + index * tile_bytes;
  }

  int tile_tokens;
  int tile_bytes;
  int slot;
  std::byte* first_tile;
};

__device__ float block_sum(float x) {
  return across_block(x, 0.0F, [](float a, float b) { return a + b; });
}

/// Called by the whole block.
__device__ float norm_factor(const ProjectionInput& input, float squares) {
  return input.norm_weight != nullptr ? inverse_rms(input, block_sum(squares)) : 1;
}

/// Called by the whole grid, once the predecessor has finished.
__device__ void clear(const StaleCounters& stale) {
  if (stale.bytes == 0) return;
  const std::size_t block = blockIdx.y * gridDim.x + blockIdx.x;
  const std::size_t blocks = gridDim.y * gridDim.x;
#pragma unroll 1
  for (std::size_t at = block * blockDim.x + threadIdx.x; at < stale.bytes / sizeof(uint4);
       at += blocks * blockDim.x) {
    reinterpret_cast<uint4*>(stale.memory)[at] = {};
  }
}

__device__ int slab_columns() { return static_cast<int>(8 * blockDim.x); }

/// A thread's eight columns of a slab. Making it reads only constants.
class SlabPart {
 public:
  __device__ SlabPart(const ProjectionInput& input, int first_column)
      : input_(input), first_column_(first_column) {
    if (input.norm_weight != nullptr) factors_ = load(input.norm_weight);
    if (input.signs != nullptr) factors_ = factors_ * load(input.signs);
  }

  [[nodiscard]] __device__ int block() const {
    return first_column_ / kBlockColumns + static_cast<int>(threadIdx.x / 4);
  }

  /// Applies the norm's weight and any rotation, and adds to `squares`. Called by the whole block.
  __device__ BlockValues transform(int token, float& squares, float* exchange) const {
    const BlockValues raw = with_float_row(input_, token, [&](auto row) { return load(row); });
    squares += dot(raw, raw);
    if (input_.signs == nullptr) return raw * factors_;
    return hadamard(raw * factors_, input_.rotation_block, exchange,
                    input_.columns - first_column_);
  }

 private:
  template <class Row>
  [[nodiscard]] __device__ BlockValues load(Row values) const {
    return load_block<true>(values, block(), input_.columns);
  }

  const ProjectionInput& input_;
  int first_column_;
  BlockValues factors_{{1, 1, 1, 1}, {1, 1, 1, 1}};
};

/// One row of a SkinnyGemv, by the whole block.
template <Layout L>
__device__ void multiply_skinny_row(const TiledInputParams& p, int row) {
  const ProjectionInput& input = p.input;
  const ProjectionOutput& output = p.skinny.output;
  const int token = static_cast<int>(blockIdx.x);
  const auto scaled_weights = [&](int column) {
    if (column >= input.columns) return float4{};
    const float4 weights = row_weights<L>(p.skinny.matrix, row, column);
    return input.norm_weight != nullptr ? weights * load_as<float4>(input.norm_weight + column)
                                        : weights;
  };
  const int stride = static_cast<int>(4 * blockDim.x);
  float sum = 0;
  float squares = 0;
  // Up to 5,120 columns, all weights are in registers by the time that the input exists.
  constexpr int kBatch = 5;
#pragma unroll 1
  for (int first = static_cast<int>(4 * threadIdx.x); first < input.columns;
       first += kBatch * stride) {
    float4 weights[kBatch];
    float4 values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) weights[i] = scaled_weights(first + i * stride);
    pdl_wait();
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      values[i] = load_four<false>(input_row(input, token), first + i * stride, input.columns);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      sum += dot(values[i], weights[i]);
      squares += dot(values[i], values[i]);
    }
  }
  float y = block_sum(sum) * norm_factor(input, squares);
  if (threadIdx.x != 0) return;
  if (output.bias != nullptr) y += output.bias[row];
  store_output(output.epilogue, output, static_cast<std::ptrdiff_t>(token) * output.pitch + row, y);
}

template <InputKind kKind>
__device__ void tile_int8(const TiledInputParams& p) {
  pdl_launch_dependents();
  const int slabs = static_cast<int>(gridDim.y) - p.skinny.matrix.rows;
  if (const int row = static_cast<int>(blockIdx.y) - slabs; row >= 0) {
    return with_float_layout(p.skinny.matrix.layout,
                             [&]<Layout L>() { multiply_skinny_row<L>(p, row); });
  }
  const SlabPart part(p.input, static_cast<int>(blockIdx.y) * slab_columns());
  pdl_wait();
  const SortedPair own = own_token(p);
  if (own.token < 0) return;
  constexpr int kUnits = Int8Tile<kKind>::kBlockUnits;
  const int block = part.block();
  float squares = 0;
  const auto quantized = is_q8(p.input.type)
                             ? Q8Row(p.input).quantized<kUnits>(block)
                             : quantize<kUnits>(part.transform(own.token, squares, exchange));
  const TileWriter writer(p.target, own.slot);
  const bool exists = block < p.target.column_tiles * kTileBlocks;
  if (exists) writer.store(block, quantized);
  writer.store_squares(block, exists, squares);
  clear(p.stale);
}

/// 16 columns of a token, after the norm's weight.
struct Run {
  template <class Row>
  __device__ Run(Row row, const float* norm_weight, int columns, int index) {
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const int at = 16 * index + 4 * q;
      fours[q] = load_four<true>(row, at, columns);
      squares += dot(fours[q], fours[q]);
      if (norm_weight != nullptr) fours[q] = fours[q] * load_four<true>(norm_weight, at, columns);
      largest = max(largest, largest_magnitude(fours[q]));
    }
  }

  /// Lane q unpacks weights 4q, 4q + 2, 4q + 1 and 4q + 3, where the mma expects 2q, 2q + 1, 2q + 8
  /// and 2q + 9.
  __device__ void store(const TokenPlace& place, int index, float scale) const {
    const auto low = [&](int q) { return pack_halves(scale * fours[q].x, scale * fours[q].z); };
    const auto high = [&](int q) { return pack_halves(scale * fours[q].y, scale * fours[q].w); };
    auto* chunks = reinterpret_cast<uint4*>(place.tile(index / 8)) +
                   8 * (index / 4 % 2 * place.tile_tokens + place.slot);
    chunks[(2 * index ^ place.slot) % 8] = {low(0), low(1), low(2), low(3)};
    chunks[((2 * index + 1) ^ place.slot) % 8] = {high(0), high(1), high(2), high(3)};
  }

  float4 fours[4];
  float squares = 0;
  unsigned largest = 0;
};

/// Stores `row` times any `norm_weight`. Returns what undoes its scaling, and adds to `squares`.
template <class Row>
__device__ __forceinline__ float store_halves(const TiledInputParams& p, int slot, Row row,
                                              const float* norm_weight, float& squares) {
  const TokenPlace place(p.target, slot);
  const int runs = 8 * p.target.column_tiles;
  const int first = static_cast<int>(threadIdx.x);
  const int stride = static_cast<int>(blockDim.x);
  const auto run_at = [&](int index) { return Run(row, norm_weight, p.input.columns, index); };

  const Run kept = run_at(first);  // most rows have no more, and are read once
  squares += kept.squares;
  unsigned largest = kept.largest;
  for (int index = first + stride; index < runs; index += stride) {
    const Run run = run_at(index);
    squares += run.squares;
    largest = max(largest, run.largest);
  }
  // The largest value becomes 2^15: no outlier overflows, and values 2^29 times smaller keep all
  // bits.
  const float top =
      __uint_as_float(across_block(largest, 0U, [](unsigned a, unsigned b) { return max(a, b); }));
  const float scale = top > 1e-30F ? 0x1p15F / top : 0;
  if (first < runs) kept.store(place, first, scale);
  for (int index = first + stride; index < runs; index += stride) {
    run_at(index).store(place, index, scale);
  }
  return top * 0x1p-15F;
}

template <bool kRotated>
__device__ void tile_halves_of(const TiledInputParams& p) {
  const ProjectionInput& input = p.input;
  pdl_launch_dependents();
  if (input.norm_weight != nullptr && blockIdx.x == 0 && threadIdx.x < kWarpLanes)
    prefetch(input.norm_weight, round_up(input.columns, 4) * static_cast<int>(sizeof(float)));
  pdl_wait();
  const SortedPair own = own_token(p);
  if (own.token < 0) return;
  float squares = 0;
  float factor = 0;
  if constexpr (kRotated) {
    float* rotated = exchange;  // the whole row
    for (int first = 0; first < input.columns; first += slab_columns()) {
      const SlabPart part(input, first);
      store_block(rotated, part.block(), input.columns,
                  part.transform(own.token, squares, rotated + first));
    }
    __syncthreads();
    float weighted_squares = 0;
    factor = store_halves(p, own.slot, rotated, nullptr, weighted_squares);
  } else {
    const auto store = [&](auto row) {
      return store_halves(p, own.slot, row, input.norm_weight, squares);
    };
    factor = is_q8(input.type) ? store(Q8Row(input)) : with_float_row(input, own.token, store);
  }
  clear(p.stale);
  factor *= norm_factor(input, squares);
  if (threadIdx.x == 0) p.target.squares[own.slot] = factor;
}

}  // namespace

#define THINBIT_INPUT_KERNEL(name, function)             \
  extern "C" __global__ void __launch_bounds__(1024, 1)  \
      name(const __grid_constant__ TiledInputParams p) { \
    function(p);                                         \
  }
THINBIT_INPUT_KERNEL(tile_int8_by_16, tile_int8<InputKind::kInt8By16>)
THINBIT_INPUT_KERNEL(tile_int8_by_32, tile_int8<InputKind::kInt8By32>)
THINBIT_INPUT_KERNEL(tile_halves, tile_halves_of<false>)
THINBIT_INPUT_KERNEL(tile_rotated_halves, tile_halves_of<true>)

}  // namespace thinbit::cuda
