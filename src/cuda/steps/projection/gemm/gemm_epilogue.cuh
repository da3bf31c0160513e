#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>

#include "cuda/steps/projection/gemm/gemm_products.cuh"
#include "cuda/steps/projection/input/tile_writer.cuh"

namespace thinbit::cuda {

/// Takes a block's sums from the consumer warps' registers to the output, by way of shared memory.
/// There they can be handled in loops. Unrolled over the registers, for every
/// epilogue, this code takes several microseconds longer. All consumer warps call all of it.
template <int kTokens>
class GemmEpilogue {
  static constexpr int kWarpFloats = kTokens * kGemmSumPitch;
  static constexpr int kTokenFours = kStripRows / 4;

 public:
  __device__ GemmEpilogue(const GemmParams& params, std::byte* shared, int own_strip, int part)
      : p_(params),
        own_strip_(own_strip),
        part_(part),
        sums_(reinterpret_cast<float*>(shared)),
        factors_(reinterpret_cast<GemmMemory*>(shared + params.schedule.memory_at)->factors) {}

  /// Fetches what multiplies each token's sums. Called while the first stage is on its way.
  template <InputKind kKind>
  __device__ __forceinline__ void load_factors(int token_tile, float weight_factor) const {
    constexpr int kLoads = 10;  // up to 5,120 columns take one trip to L2
    const int tiles = p_.strip_pairs;
#pragma unroll 1
    for (int token = thread() / 4; token < kTokens; token += threads() / 4) {
      const int index = token_tile * kTokens + token;
      float factor = kKind == InputKind::kHalf ? p_.norms[index] : 1;
      if (kKind != InputKind::kHalf && p_.input.norm_weight != nullptr) {
        const float4* blocks = reinterpret_cast<const float4*>(p_.norms) + index * tiles;
        float squares = 0;
#pragma unroll 1
        for (int first = thread() % 4; first < tiles; first += 4 * kLoads) {
#pragma unroll
          for (int i = 0; i < 4 * kLoads; i += 4)
            squares += sum_of_blocks(first + i < tiles ? blocks[first + i] : float4{});
        }
        factor = inverse_rms(p_.input, lane_sum<1, 4>(squares));
      }
      if (thread() % 4 == 0) factors_[token] = weight_factor * factor;
    }
  }

  /// Leaves the sums as [part][strip][token][row], where the ring was.
  __device__ __forceinline__ void spill(const StripSums<kTokens>& sums) const {
    sync_first(threads());
    float* own = sums_ + (part_ * p_.schedule.strips + own_strip_) * kWarpFloats +
                 2 * (lane_index() % 4) * kGemmSumPitch + lane_index() / 4;
#pragma unroll
    for (int eight = 0; eight < kTokens / 8; ++eight) {
#pragma unroll
      for (int i = 0; i < 4 * kStripTiles; ++i)
        own[(8 * eight + i % 2) * kGemmSumPitch + 8 * (i / 2)] = sums[i / 4][eight][i % 4];
    }
    sync_first(threads());
  }

  /// Adds up each strip's parts and splits, in a fixed order. Returns whether this block was the
  /// last of its splits, and so has the totals.
  [[nodiscard]] __device__ __forceinline__ bool reduce() const {
    const int splits = static_cast<int>(gridDim.z);
    if (splits == 1 && p_.schedule.parts == 1) return true;
    const int task = static_cast<int>(blockIdx.x * gridDim.y + blockIdx.y);
    float4* partials = reinterpret_cast<float4*>(p_.partials) + task * splits * fours();
#pragma unroll 1
    for (int index = thread(); index < fours(); index += threads()) {
      float4 total{};
#pragma unroll 1
      for (int first = 0; first < p_.schedule.parts; first += 4) {
        const auto of = [&](int i) {
          return first + i < p_.schedule.parts ? four(index, first + i) : float4{};
        };
        total = total + ((of(0) + of(1)) + (of(2) + of(3)));
      }
      (splits == 1 ? four(index) : partials[blockIdx.z * fours() + index]) = total;
    }
    if (splits > 1) {
      if (!last_group_to_arrive(p_.arrivals + task, splits, threads())) return false;
      add_splits(partials, splits);
    }
    sync_first(threads());
    return true;
  }

  __device__ __forceinline__ void store(const ExpertTile& tokens, int first_strip) const {
    using enum FusedEpilogue;
    if (tiles_output() || can_store_blocks()) return store_blocks(tokens, first_strip);
    const int strip = first_strip + own_strip_;
    if (strip >= p_.strips) return;
    if (p_.output.epilogue == kStore) return store_as<4>(kStore, tokens, strip);
    if (p_.output.epilogue == kAdd) return store_as<4>(kAdd, tokens, strip);
    if (p_.output.epilogue == kGlu) return store_as<4>(kGlu, tokens, strip);
    if (p_.output.epilogue == kNarrow) return store_as<4>(kNarrow, tokens, strip);
    store_as<1>(kGate, tokens, strip);
  }

 private:
  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  [[nodiscard]] __device__ int threads() const { return p_.schedule.warps() * kWarpLanes; }

  [[nodiscard]] __device__ int fours() const { return p_.schedule.strips * kTokens * kTokenFours; }
  [[nodiscard]] __device__ float4& four(unsigned index, int part = 0) const {
    return reinterpret_cast<float4*>(sums_ + part * p_.schedule.strips * kWarpFloats +
                                     index / kTokenFours * kGemmSumPitch)[index % kTokenFours];
  }

  /// Sixteen loads share each trip to L2.
  __device__ __forceinline__ void add_splits(const float4* partials, int splits) const {
    constexpr int kFours = kTokens <= 32 ? 2 : 4;
    constexpr int kSplits = 16 / kFours;
#pragma unroll 1
    for (int first = thread(); first < fours(); first += kFours * threads()) {
      float4 totals[kFours] = {};
#pragma unroll 1
      for (int split = 0; split < splits; split += kSplits) {
        float4 loaded[kSplits * kFours];
#pragma unroll
        for (int i = 0; i < kSplits * kFours; ++i) {
          const int index = first + i % kFours * threads();
          const bool exists = index < fours() && split + i / kFours < splits;
          loaded[i] = exists ? partials[(split + i / kFours) * fours() + index] : float4{};
        }
#pragma unroll
        for (int i = 0; i < kSplits * kFours; ++i)
          totals[i % kFours] = totals[i % kFours] + loaded[i];
      }
#pragma unroll
      for (int i = 0; i < kFours; ++i) {
        if (first + i * threads() < fours()) four(first + i * threads()) = totals[i];
      }
    }
  }

  /// A lane has one row, and a strip's warps take its tokens in turn, kBatch at a time. With kGlu a
  /// strip is 16 gate rows and then their up rows, so each half of a warp has a token of its own.
  template <int kBatch>
  __device__ __forceinline__ void store_as(FusedEpilogue epilogue, const ExpertTile& tokens,
                                           int strip) const {
    const ProjectionOutput& output = p_.output;
    const int rows = epilogue == FusedEpilogue::kGlu ? kTileRows : kStripRows;
    const int gate = lane_index() % rows;
    const int up = gate + kStripRows - rows;
    if (strip * rows + gate >= output.count) return;
    float2 bias{};
    if (output.bias != nullptr) {
      const float* of_strip = output.bias + (tokens.expert * p_.strips + strip) * kStripRows;
      bias = {of_strip[gate], of_strip[up]};
    }
    const float* sums = sums_ + own_strip_ * kWarpFloats;
    const int count = min(tokens.count, kTokens);
    const int stride = p_.schedule.parts * (kStripRows / rows);
#pragma unroll 1
    for (int first = part_ * (kStripRows / rows) + lane_index() / rows; first < count;
         first += kBatch * stride) {
      float2 y[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int token = min(first + i * stride, kTokens - 1);
        y[i] = {fmaf(sums[token * kGemmSumPitch + gate], factors_[token], bias.x),
                fmaf(sums[token * kGemmSumPitch + up], factors_[token], bias.y)};
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int token = first + i * stride;
        const std::ptrdiff_t at = static_cast<std::ptrdiff_t>(tokens.first + token) * output.pitch;
        if (token < count) store_output(epilogue, output, at + strip * rows + gate, y[i].x, y[i].y);
      }
    }
  }

  [[nodiscard]] __device__ bool tiles_output() const {
    return kTokens <= kMostFusedTokens && p_.tiled_output.tiles != nullptr;
  }

  /// Without a vector atomic, an addition would wait for the old values.
  [[nodiscard]] __device__ bool can_store_blocks() const {
    const ProjectionOutput& output = p_.output;
    const bool suits = output.epilogue == FusedEpilogue::kStore ||
                       (output.epilogue == FusedEpilogue::kAdd && kVectorAtomics) ||
                       (output.epilogue == FusedEpilogue::kGlu && p_.schedule.strips % 2 == 0);
    return suits && output.count % kBlockColumns == 0 && output.pitch % 4 == 0 &&
           reinterpret_cast<std::uintptr_t>(output.values) % sizeof(float4) == 0;
  }

  /// Four lanes take 32 outputs of a token, as quantize() wants them: a strip, or with kGlu two.
  __device__ __forceinline__ void store_blocks(const ExpertTile& tokens, int first_strip) const {
    const ProjectionOutput& output = p_.output;
    const TileTarget& target = p_.tiled_output;
    const bool gates = output.epilogue == FusedEpilogue::kGlu;
    const int block_strips = gates ? 2 : 1;
    const int first_block = first_strip / block_strips;
    const int left = output.count / kBlockColumns - first_block;
    int blocks = min(p_.schedule.strips / block_strips, left);
    // The thread block with the last outputs also pads the last tile with zeros.
    if (tiles_output() && blocks == left) blocks = target.column_tiles * kTileBlocks - first_block;
    const int count = min(tokens.count, kTokens);
#pragma unroll 1
    for (int first = thread() / kWarpLanes * 8; first < blocks * kTokens; first += threads() / 4) {
      if (first % kTokens >= count) continue;
      const int token = (first + lane_index() / 4) % kTokens;
      const bool exists = token < count;
      const bool pads = kTokens <= kMostFusedTokens && first / kTokens >= left;
      const int strip = pads ? 0 : first / kTokens * block_strips;
      const int block = first_block + first / kTokens;
      float* row =
          static_cast<float*>(output.values) + std::ptrdiff_t{tokens.first + token} * output.pitch;
      const bool adds = exists && output.epilogue == FusedEpilogue::kAdd;
      const BlockValues prior =
          load_block<false>(row, block, adds && tiles_output() ? output.count : 0);
      const bool normed = tiles_output() && target.norm_weight != nullptr;
      const BlockValues weights =
          load_block<false>(target.norm_weight, block, normed ? output.count : 0);
      const auto finished = [&](int index) {
        const float* sums = sums_ + index * kWarpFloats + token * kGemmSumPitch;
        const int biased = tokens.expert * p_.strips + first_strip + index;
        const BlockValues bias =
            load_block<false>(output.bias, biased, output.bias != nullptr ? INT_MAX : 0);
        return multiply_add(load_block<false>(sums, 0, kStripRows), factors_[token], bias);
      };
      BlockValues y = finished(strip);
      if (gates) {
        const BlockValues second = finished(strip + 1);
        y = {gated_four(output.activation, y), gated_four(output.activation, second)};
      }
      if (adds && !tiles_output()) {
        add_block(row, block, y);
        continue;
      }
      if (tiles_output()) y = pads ? BlockValues{} : y + prior;
      if (exists) store_block(row, block, output.count, y);
      if (!tiles_output()) continue;
      const TileWriter writer(target, tokens.first + token);
      writer.write(block, exists, normed ? y * weights : y);
      if (normed) writer.store_squares(block, exists, dot(y, y));
    }
  }

  __device__ static BlockValues multiply_add(const BlockValues& a, float b, const BlockValues& c) {
    const auto four = [b](float4 x, float4 y) {
      return float4{fmaf(x.x, b, y.x), fmaf(x.y, b, y.y), fmaf(x.z, b, y.z), fmaf(x.w, b, y.w)};
    };
    return {four(a.near, c.near), four(a.far, c.far)};
  }

  __device__ static float4 gated_four(Activation activation, const BlockValues& strip) {
    const auto& [gate, up] = strip;
    return {gated(activation, gate.x, up.x), gated(activation, gate.y, up.y),
            gated(activation, gate.z, up.z), gated(activation, gate.w, up.w)};
  }

  const GemmParams& p_;
  int own_strip_;  // this warp's, in the block
  int part_;
  float* sums_;
  float* factors_;
};

}  // namespace thinbit::cuda
