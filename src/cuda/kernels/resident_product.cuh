#pragma once

#include <type_traits>

#include "cuda/kernels/gemv_products.cuh"
#include "cuda/kernels/resident_block.cuh"

// A quantised matrix in the resident kernel, as each of the three roles sees it. Worker w takes the
// tile pairs w, w + 8, ... of every strip. It needs only their columns of the input, so the workers
// never wait for each other.
namespace thinbit::cuda {

/// Calls `work` with the first strip of each of this block's tasks.
template <class Work>
__device__ __forceinline__ void for_each_product_task(const ResidentStep& step, Work work) {
  const int task_strips = step.product.task_strips;
#pragma unroll 1
  for (int strip = ResidentBlock::first_task(step) * task_strips; strip < step.product.strips;
       strip += ResidentBlock::count() * task_strips) {
    work(strip, min(strip + task_strips, step.product.strips));
  }
}

__device__ __forceinline__ void stream_product(const ResidentStep& step, RingFiller& ring) {
  const ResidentProduct& product = step.product;
  const int strip_bytes = product.strip_pairs * product.pair_bytes;
  const int stage_bytes = product.stage_pairs * product.pair_bytes;
  for_each_product_task(step, [&](int first, int end) {
#pragma unroll 1
    for (std::ptrdiff_t strip = first; strip < end; ++strip) {
      const std::byte* tiles = product.tiles + strip * strip_bytes;
#pragma unroll 1
      for (int at = 0; at < strip_bytes; at += stage_bytes) {
        ring.copy(tiles + at, min(stage_bytes, strip_bytes - at));
      }
    }
  });
}

/// The tile pairs whose columns of the input are in shared memory, as Int8Tiles.
struct Window {
  int first;
  int end;
};

/// A worker's part of the input, in shared memory of its own.
template <InputKind kKind, int kRows>
struct ResidentInput {
  using Tile = Int8Tile<kKind>;

  [[nodiscard]] __device__ Tile tile(int index) const { return {tiles, kRows, index}; }

  /// Waits for a window. Returns, in the last of each four lanes, parts of the rows' sums of
  /// squares.
  __device__ __forceinline__ void receive(const ResidentBlock& block,
                                          const ResidentStep& step, Window window,
                                          float (&squares)[kRows]) const {
    // A warp's load brings two tiles of one row.
    constexpr int kLoads = kRows == 1 ? 6 : 3;
    constexpr int kTileLetters = kTileBlocks * kBlockLetters;
    const int lane = lane_index();
    const int letter_count = step.product.columns / kBlockColumns * kBlockLetters;
    int letters[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) letters[row] = block.post.first_letter(step.input, row);
    __syncwarp();
#pragma unroll 1
    for (int first = window.first + block.warp; first < window.end;
         first += 2 * kLoads * kWorkerWarps) {
      const auto tile_of = [&](int load) {
        return first + (2 * load + lane / kTileLetters) * kWorkerWarps;
      };
      uint4 received[kLoads * kRows];
      block.post.receive(step.input.link, received, [&](int i) {
        const int letter = tile_of(i / kRows) * kTileLetters + lane % kTileLetters;
        const bool exists =
            tile_of(i / kRows) < window.end && letter < letter_count && (kRows == 1 || i % kRows < block.rows());
        return exists ? letters[i % kRows] + letter : Post::kNoLetter;
      });
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        if (first + 2 * load * kWorkerWarps >= window.end) break;
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const uint4 letter = received[load * kRows + row];
          const int code_sums = __shfl_sync(kAllLanes, static_cast<int>(letter.z), 2, 4);
          const float2 unit =
              unit_of<Tile::kBlockUnits>(__uint_as_float(letter.z), code_sums, lane % 4);
          squares[row] += lane % 4 == 3 ? __uint_as_float(letter.z) : 0;
          if (tile_of(load) >= window.end) continue;
          tile(static_cast<unsigned>(tile_of(load) - window.first) / kWorkerWarps)
              .store(row, lane / 4 % kTileBlocks, {letter.x, letter.y}, unit);
        }
      }
    }
    __syncwarp();
  }

  std::byte* tiles;
};

template <int kRows>
using StripSums = std::conditional_t<kRows == 1, SingleTokenSums, FourTokenSums>;

template <Layout L, int kRows>
__device__ __forceinline__ void multiply_window(ResidentBlock& block, Window window,
                                                StripSums<kRows>& sums) {
  using Product = std::conditional_t<kRows == 1, SingleTokenProduct<L>, FourTokenProduct<L>>;
  constexpr int kStagePairs = stage_pairs(L);
  constexpr int kPairBytes = TileFormat(L).pair_bytes();
  constexpr int kOwnPairs = ceil_div(kStagePairs, kWorkerWarps);
  const ResidentInput<int8_kind(L), kRows> input{block.input_tiles()};
  typename Product::Slices slices[2] = {typename Product::Slices(input),
                                        typename Product::Slices(input)};
  Product product{sums};
  const unsigned pairs = window.end - window.first;
  unsigned first = 0;
  // Whole stages, in which two pairs at once hide each other's latencies.
  if constexpr (kOwnPairs == 2) {
#pragma unroll 1
    for (; first + kStagePairs <= pairs; first += kStagePairs) {
      slices[0].load(first / kWorkerWarps);
      slices[1].load(first / kWorkerWarps + 1);
      const Stage stage = block.ring.acquire(kStagePairs * kPairBytes);
      product.add(slices[0], stage.memory + block.warp * kPairBytes);
      product.add(slices[1], stage.memory + (block.warp + kWorkerWarps) * kPairBytes);
      stage.release();
    }
  }
#pragma unroll 1
  for (; first < pairs; first += kStagePairs) {
    const int count = min(kStagePairs, static_cast<int>(pairs - first));
    const Stage stage = block.ring.acquire(count * kPairBytes);
#pragma unroll 1
    for (int own = (block.warp - first) & (kWorkerWarps - 1); own < count; own += kWorkerWarps) {
      slices[0].load((first + own) / kWorkerWarps);
      product.add(slices[0], stage.memory + own * kPairBytes);
    }
    stage.release();
  }
  sums = product;
}

/// Calls `visit.template operator()<layout>()` for the integer layout at `index` of the list.
template <class Visitor>
__device__ __forceinline__ void with_integer_layout(int index, Visitor visit) {
#define THINBIT_LAYOUT_CASE(name, ...)                                             \
  case layout_index(layouts::name):                                                \
    if constexpr (layouts::name.is_integer()) visit.template operator()<layouts::name>(); \
    break;
  switch (index) {
    THINBIT_GPU_LAYOUTS(THINBIT_LAYOUT_CASE)
    default: __builtin_unreachable();
  }
#undef THINBIT_LAYOUT_CASE
}

/// The workers' part. They queue for the finisher any sums of squares, and then each strip's sums.
template <int kRows>
__device__ __forceinline__ void multiply(ResidentBlock& block, const ResidentStep& step) {
  const ResidentProduct& product = step.product;
  const int strip_pairs = product.strip_pairs;
  const int window_pairs = block.p.schedule.window_pairs;
  const int layout = product.layout;
  const auto queue = [&](auto write) {
    const Stage stage = block.sums.template reserve<Patience>();
    write(reinterpret_cast<float*>(stage.memory) + block.warp * kStripRows);
    stage.hand_over();
  };
  bool first_strip = true;
  for_each_product_task(step, [&](int first, int end) THINBIT_INLINE {
#pragma unroll 1
    for (int strip = first; strip < end; ++strip, first_strip = false) {
      StripSums<kRows> sums;
      float squares[kRows] = {};
#pragma unroll 1
      for (int pair = 0; pair < strip_pairs; pair += window_pairs) {
        const Window window{pair, min(pair + window_pairs, strip_pairs)};
        if (first_strip || strip_pairs > window_pairs) {
          std::byte* tiles = block.input_tiles();
          if (product.input_kind == InputKind::kInt8By32) {
            ResidentInput<InputKind::kInt8By32, kRows>{tiles}.receive(block, step, window, squares);
          } else {
            ResidentInput<InputKind::kInt8By16, kRows>{tiles}.receive(block, step, window, squares);
          }
          if (first_strip) block.mark(1);  // TUNE
          if (first_strip && product.normed && window.end == strip_pairs) {
            queue([&](float* own) {
#pragma unroll
              for (int row = 0; row < kRows; ++row) own[row * kSumPitch + lane_index()] = squares[row];
            });
          }
        }
        with_integer_layout(layout, [&]<Layout L>() THINBIT_INLINE { multiply_window<L, kRows>(block, window, sums); });
      }
      queue([&](float* own) { sums.spill(own, kSumPitch, kRows); });
      block.mark(2);  // TUNE
    }
  });
}

/// The finisher's part. Each four of its first lanes hold a strip's 32 sums for one row.
__device__ __forceinline__ void finish_product(ResidentBlock& block,
                                               const ResidentStep& step) {
  const ResidentProduct& product = step.product;
  const int row = lane_index() / 4 % kResidentRows;
  const int half = lane_index() / 16;  // each half of the warp adds up half of the workers' sums
  const bool sends = half == 0 && row < block.rows();
  const auto next_sums = [&] {
    const Stage stage = block.sums.template acquire<Patience>();
    const float* parts = reinterpret_cast<const float*>(stage.memory) + min(row, block.rows() - 1) * kSumPitch;
    const auto part = [&](int i) {
      return load_block<false>(parts, kWorkerWarps / 2 * half + i, kSumPitch);
    };
    const BlockValues own = (part(0) + part(1)) + (part(2) + part(3));
    stage.release();
    return own + from_lane_xor(own, 16);
  };

  float factor = 1;
  bool knows_factor = !product.normed;
  for_each_product_task(step, [&](int first, int end) {
    const Post::Place place{row, product.first_output, product.task_strips == 1 ? first : first / 2,
                            sends ? product.outputs : 0};
    const BlockValues gain = Post::gain_at(step.outlet, place);
    BlockValues prior{};
    if (product.prior.exists()) {
      prior = block.post.receive_block(product.prior, place);
    }
    BlockValues values{};
#pragma unroll 1
    for (int strip = first; strip < end; ++strip) {
      const int biased = product.bias != nullptr ? kStripRows * product.strips : 0;
      const BlockValues bias = load_block<false>(product.bias, strip, biased);
      if (!knows_factor) {
        const float squares = lane_sum<1, 4>(dot(next_sums(), {{1, 1, 1, 1}, {1, 1, 1, 1}}));
        factor = inverse_rms(squares, product.columns, product.epsilon);
        knows_factor = true;
      }
      const BlockValues y = next_sums() * factor + bias;
      if (product.epilogue == FusedEpilogue::kSwiGlu) {
        const float4 gated = silu(y.near) * y.far;
        values = strip == first ? BlockValues{gated, {}} : BlockValues{values.near, gated};
      } else if (product.epilogue == FusedEpilogue::kGate) {
        values = BlockValues{silu(prior.near), silu(prior.far)} * y;
      } else {
        values = prior + y;
      }
    }
    block.post.send(step.outlet, place, values, values * gain);
    block.mark(3);  // TUNE
  });
}

}  // namespace thinbit::cuda
