#pragma once

#include <cstddef>

#include "cuda/steps/projection/gemv/gemv_params.h"
#include "cuda/steps/projection/input/input_rows.cuh"
#include "cuda/steps/projection/input/int8_input.cuh"

// The ways in which a GEMV comes by its input. Every consumer warp calls prepare(), which waits for
// the predecessor as late as it can.
namespace thinbit::cuda {

/// The base of a GEMV's inputs: the norm's sums of squares end up in shared memory.
class GemvInput {
 public:
  __device__ GemvInput(const GemvParams& params, std::byte* shared)
      : p_(params), shared_(shared), chunks_(ceil_div(params.input.columns, kChunkColumns)) {}

  __device__ static int tokens(const GemvParams& p) { return p.tokens; }
  [[nodiscard]] __device__ int token_count() const { return p_.tokens; }

  /// The norm's 1 / rms. Called by a whole warp, after a barrier.
  [[nodiscard]] __device__ float norm_factor(int token) const {
    float sum = 0;
#pragma unroll 1
    for (int chunk = lane_index(); chunk < chunks_; chunk += kWarpLanes) {
      sum += squares()[token * chunks_ + chunk];
    }
    return inverse_rms(p_.input, lane_sum(sum));
  }

 protected:
  /// The dependent starts no sooner, or its blocks would land where the predecessor's happen to
  /// leave first, and not one on each multiprocessor.
  __device__ void pdl_wait_and_launch() const {
    pdl_wait();
    if (p_.schedule.pdl_launch_stage == 0) pdl_launch_dependents();
  }

  [[nodiscard]] __device__ float* squares() const {
    return reinterpret_cast<float*>(shared_ + p_.schedule.squares_at);
  }

  const GemvParams& p_;
  std::byte* shared_;
  int chunks_;
};

/// One token, in shared memory. Unless it was rotated, every block norms and quantises all of it
/// for itself: that is quicker than the hand-off to a separate kernel.
template <Layout L>
class SingleTokenInput : public GemvInput {
 public:
  using Tile = Int8Tile<int8_kind(L)>;
  using GemvInput::GemvInput;

  __device__ static int tokens(const GemvParams& /*p*/) { return 1; }

  __device__ void prepare(int warp) const {
    if (p_.input_tiles != nullptr) {
      pdl_wait_and_launch();
      fetch(shared_ + p_.schedule.input_at, p_.input_tiles,
            ceil_div(p_.input.columns, kTileColumns) * tile_token_bytes(int8_kind(L)));
      if (p_.input.norm_weight != nullptr) add_up_squares();
    } else if (p_.input.norm_weight != nullptr) {
      quantize_chunks<true, 2>(input_row(p_.input, 0), warp);
    } else {
      with_float_row(p_.input, 0, [&](auto row) { quantize_chunks<false, 3>(row, warp); });
    }
    pdl_wait();  // for the warps that had no chunk
    wait_for_copies();
    sync_first(p_.schedule.warps * kWarpLanes);
  }

  [[nodiscard]] __device__ Tile tile(int index) const {
    return {shared_ + p_.schedule.input_at, 1, index};
  }

 private:
  /// Starts copying whole multiples of 16 bytes, with all consumer threads.
  __device__ void fetch(void* target, const void* source, int bytes) const {
#pragma unroll 1
    for (int at = static_cast<int>(16 * threadIdx.x); at < bytes;
         at += 16 * kWarpLanes * p_.schedule.warps) {
      copy_async(static_cast<std::byte*>(target) + at, static_cast<const std::byte*>(source) + at,
                 true);
    }
  }

  /// From the sums of blocks to those of chunks, with all consumer threads.
  __device__ void add_up_squares() const {
    const int tiles = ceil_div(p_.input.columns, kTileColumns);
    const auto of_tile = [&](int tile) {
      return tile < tiles ? sum_of_blocks(load_as<float4>(p_.squares + kTileBlocks * tile)) : 0;
    };
#pragma unroll 1
    for (int chunk = static_cast<int>(threadIdx.x); chunk < chunks_;
         chunk += kWarpLanes * p_.schedule.warps) {
      squares()[chunk] = of_tile(2 * chunk) + of_tile(2 * chunk + 1);
    }
  }

  /// Loads kBatch chunks before it uses any, so that their trips to L2 overlap.
  template <bool kNormed, int kBatch, class Row>
  __device__ void quantize_chunks(Row row, int warp) const {
    const int warps = p_.schedule.warps;
    const int columns = p_.input.columns;
#pragma unroll 1
    for (int first = warp; first < chunks_; first += kBatch * warps) {
      const auto for_batch = [&](auto work) {
#pragma unroll
        for (int slot = 0; slot < kBatch; ++slot) {
          const int chunk = first + slot * warps;
          if (chunk < chunks_) work(slot, 8 * chunk + lane_index() / 4);
        }
      };
      BlockValues norm_weights[kBatch];
      BlockValues inputs[kBatch];
      if constexpr (kNormed) {
        for_batch([&](int slot, int block) {
          norm_weights[slot] = load_block<false>(p_.input.norm_weight, block, columns);
        });
      }
      if (first == warp) pdl_wait_and_launch();
      for_batch(
          [&](int slot, int block) { inputs[slot] = load_block<false>(row, block, columns); });
      for_batch([&](int slot, int block) {
        const BlockValues values = kNormed ? inputs[slot] * norm_weights[slot] : inputs[slot];
        tile(block / kTileBlocks)
            .store(0, block % kTileBlocks, quantize<Tile::kBlockUnits>(values));
        if constexpr (kNormed) {
          const float sum = lane_sum(dot(inputs[slot], inputs[slot]));
          if (lane_index() == 0) squares()[block / 8] = sum;
        }
      });
    }
  }
};

/// For float layouts, which keep activations in floats and leave them in global memory.
class FloatInput : public GemvInput {
 public:
  using GemvInput::GemvInput;

  __device__ void prepare(int warp) const {
    pdl_wait_and_launch();
    if (p_.input.norm_weight == nullptr) return;
    for (int item = warp; item < p_.tokens * chunks_; item += p_.schedule.warps) {
      const BlockValues raw = load(item / chunks_, 8 * (item % chunks_) + lane_index() / 4);
      const float sum = lane_sum(dot(raw, raw));
      if (lane_index() == 0) squares()[item] = sum;
    }
  }

  [[nodiscard]] __device__ BlockValues values(int token, int block) const {
    const BlockValues raw = load(token, block);
    if (p_.input.norm_weight == nullptr) return raw;
    return raw * load_block<true>(p_.input.norm_weight, block, p_.input.columns);
  }

 private:
  [[nodiscard]] __device__ BlockValues load(int token, int block) const {
    return load_block<true>(input_row(p_.input, token), block, p_.input.columns);
  }
};

}  // namespace thinbit::cuda
