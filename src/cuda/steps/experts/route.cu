// The two ends of an expert layer. `route` chooses each token's experts and sorts the pairs by
// expert, on the device, so that one graph serves every batch. `mix` adds up the experts' results.
//
// An expert's pairs get their positions in any order. No result depends on its position, and `mix`
// adds in the order of choice, so the output's bits are the same in every run.
#include "cuda/device/stage_ring.cuh"
#include "cuda/steps/experts/route_params.h"
#include "cuda/steps/experts/top_k.cuh"
#include "model/formulas.h"

namespace thinbit::cuda {
namespace {

__device__ ChosenExpert choose_for(const RouteParams& p, int token) {
  const float* row = p.logits + static_cast<std::ptrdiff_t>(token) * p.logit_pitch;
  const bool idle = p.rows[token].sequence == kIdleRow.sequence;
  const auto [expert, weight] = choose_experts(p.rule, [&](auto& logits) {
#pragma unroll
    for (int i = 0; i < logits.kCount; ++i)
      logits.values[i] = row[min(logits.expert_of(i), p.rule.experts - 1)];
  });
  return {idle ? -1 : expert, weight};
}

struct Counts {
  int pairs;
  int tiles;
};

/// The sums over the threads before this one. Called by the whole block.
__device__ Counts exclusive_scan(Counts own) {
  __shared__ Counts of_warps[kRouteThreads / 32];
  const int lane = lane_index();
  const int warp = warp_index();
  Counts sum = own;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int pairs = __shfl_up_sync(kAllLanes, sum.pairs, distance);
    const int tiles = __shfl_up_sync(kAllLanes, sum.tiles, distance);
    if (lane >= distance) sum = {sum.pairs + pairs, sum.tiles + tiles};
  }
  if (lane == 31) of_warps[warp] = sum;
  __syncthreads();
  const Counts earlier = lane < warp ? of_warps[lane] : Counts{};
  return {lane_sum(earlier.pairs) + sum.pairs - own.pairs,
          lane_sum(earlier.tiles) + sum.tiles - own.tiles};
}

/// A counting sort, by one block, of the pairs whose experts are the positions in `unsorted`.
__device__ void sort_pairs(const RouteParams& p, const RoutedPair* unsorted) {
  __shared__ int counts[kRouteExperts];
  __shared__ Counts starts[kRouteExperts + 1];
  const int thread = static_cast<int>(threadIdx.x);
  const int pairs = p.tokens * p.rule.used;
  const auto for_each_pair = [&](auto work) {
    constexpr int kBatch = 8;  // loads that are on their way together
#pragma unroll 1
    for (int first = thread; first < pairs; first += kBatch * kRouteThreads) {
      int experts[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int pair = first + i * kRouteThreads;
        experts[i] = pair < pairs ? unsorted[pair].position : -1;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (experts[i] >= 0) work(first + i * kRouteThreads, experts[i]);
      }
    }
  };

  if (thread < kRouteExperts) counts[thread] = 0;
  __syncthreads();
  for_each_pair([&](int /*pair*/, int expert) { atomicAdd(&counts[expert], 1); });
  __syncthreads();

  const int count = thread < kRouteExperts ? counts[thread] : 0;
  const Counts start = exclusive_scan({count, ceil_div(count, p.tile_tokens)});
  if (thread <= kRouteExperts) starts[thread] = start;
  for (int done = 0, tile = start.tiles; done < count; done += p.tile_tokens, ++tile) {
    p.tiles[tile] = {thread, start.pairs + done, min(p.tile_tokens, count - done)};
  }
  const int chosen = __syncthreads_count(static_cast<int>(count > 0));
  if (thread == 0) atomicAdd(p.bytes_read, chosen * p.expert_bytes);

  for_each_pair([&](int pair, int expert) {
    const int rank = atomicSub(&counts[expert], 1) - 1;
    const int position = starts[expert].pairs + rank;
    p.routed[pair].position = position;
    p.sorted[position] = {pair / p.rule.used, starts[expert].tiles * p.tile_tokens + rank};
  });
  const Counts all = starts[kRouteExperts];
  for (int at = all.pairs + thread; at < pairs; at += kRouteThreads) p.sorted[at] = {-1, 0};
  for (int at = all.tiles + thread; at < p.max_tiles; at += kRouteThreads) p.tiles[at] = {};
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kRouteThreads)
    route(const __grid_constant__ RouteParams p) {
  __shared__ float scales[kRouteExperts];
  __shared__ RoutedPair own_pairs[kRouteThreads];  // spare a lone block the trips to L2
  const int warp = warp_index();
  const int blocks = static_cast<int>(gridDim.x) - p.prefetch.blocks;
  if (const int expert = static_cast<int>(threadIdx.x); expert < p.rule.experts)
    scales[expert] = p.scales != nullptr ? p.scales[expert] : 1;
  __syncthreads();
  pdl_wait();
  pdl_launch_dependents();
  if (const int pair = static_cast<int>(blockIdx.x) - blocks; pair >= 0) {
    if (warp > 0) return;
    const int expert =
        __shfl_sync(kAllLanes, choose_for(p, pair % p.tokens).expert, pair / p.tokens);
    if (expert >= 0)
      prefetch(p.prefetch.tiles + expert * p.prefetch.expert_bytes, p.prefetch.block_bytes);
    return;
  }
  if (const int token = static_cast<int>(blockIdx.x) * (kRouteThreads / 32) + warp;
      token < p.tokens) {
    // Until the sort, a pair's position is its expert.
    const auto [expert, weight] = choose_for(p, token);
    if (lane_index() < p.rule.used) {
      own_pairs[warp * p.rule.used + lane_index()] =
          p.routed[token * p.rule.used + lane_index()] = {expert, weight * scales[max(expert, 0)]};
    }
  }
  if (blocks == 1 || last_block_to_arrive(p.arrivals, blocks))
    sort_pairs(p, blocks == 1 ? own_pairs : p.routed);
}

extern "C" __global__ void __launch_bounds__(kMixThreads) mix(const __grid_constant__ MixParams p) {
  const std::ptrdiff_t token = blockIdx.y;
  const int column = static_cast<int>(blockIdx.x * kMixThreads + threadIdx.x);
  const int at = min(column, p.columns - 1);
  pdl_launch_dependents();
  pdl_wait();
  const RoutedPair own = p.routed[token * p.used + min(lane_index(), p.used - 1)];
  const float input = p.input != nullptr ? p.input[token * p.input_pitch + at] : 0;
  float sum = 0;
  if (p.shared != nullptr)
    sum = sigmoid(p.shared_gate[token * p.gate_pitch]) * p.shared[token * p.shared_pitch + at];
  if (own.position < 0) return;
#pragma unroll 8
  for (int pair = 0; pair < p.used; ++pair) {
    const std::ptrdiff_t position = __shfl_sync(kAllLanes, own.position, pair);
    sum += __shfl_sync(kAllLanes, own.weight, pair) * p.results[position * p.result_pitch + at];
  }
  if (column < p.columns) p.output[token * p.output_pitch + column] = input + sum;
}

}  // namespace thinbit::cuda
