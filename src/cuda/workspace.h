#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "cuda/device/image_place.h"
#include "cuda/device/sequence_tables.h"
#include "cuda/offload/host_weights.h"
#include "cuda/run_table.h"
#include "cuda/runtime/gpu.h"
#include "cuda/steps/operation.h"
#include "cuda/weights/weight_store.h"

namespace thinbit::cuda {

class Offloader;

inline constexpr std::size_t kArrivalCounters = 4096;

/// One of a model's buffers: a vector for each row of a batch.
struct Activations {
  Buffer<float> memory;
  int pitch = 0;
  bool only_outputs = false;  ///< the logits, whose first row is that of the first output

  [[nodiscard]] float* row(std::size_t index) const { return memory.get() + index * pitch; }
  [[nodiscard]] float* start_of(const Pass& pass) const {
    return row(only_outputs ? 0 : pass.first_row);
  }
  [[nodiscard]] BoundBuffer bound() const { return {row(0), pitch}; }

  /// Each is one copy, of rows that in `values` have `width` floats. An upload overwrites the rest
  /// of those rows too.
  void upload_rows(Stream& stream, std::size_t first, std::size_t width,
                   std::span<const float> values) const;
  void download_rows(Stream& stream, std::size_t width, std::span<float> values) const;
};

/// The memory of one KvCache.
struct KvMemory {
  Buffer<std::byte> pages;
  std::size_t page_bytes = 0;
  std::size_t count = 0;
  bool in_window_pool = false;

  [[nodiscard]] std::byte* page(std::size_t index) const {
    return pages.get() + index * page_bytes;
  }
};

/// The device memory that a model's operations share. Addresses never change, as graphs require.
struct Workspace {
  Workspace(Gpu& card, const Model& model, const Capacity& limits, Offloader* host_steps);

  /// With zeros up to a multiple of four values, as kernels load them.
  Buffer<float> copy_in_fours(std::vector<float> values, std::string_view purpose);
  /// Each is uploaded once for all the steps that share it.
  const float* weight_of(const RmsNorm& norm);
  const float* signs_of(const Rotation& rotation);

  Gpu& gpu;
  Capacity capacity;
  WeightStore weights;
  HostWeights host_tables;  ///< embeddings, of which kernels read a few rows across the link
  Offloader* offloader;     ///< null if all other weights are on the card
  std::vector<Activations> buffers;
  std::map<CacheId, KvMemory> kv_caches;
  std::map<CacheId, std::size_t> state_offsets;  ///< the recurrent caches' Model::state_offset
  std::vector<ResidentDeltaNet> delta_nets;      ///< as they are bound

  Buffer<Row> rows;
  Buffer<TokenId> tokens;
  Buffer<std::int32_t> pages;
  Buffer<Sampling> sampling;
  Buffer<std::int32_t> fault;
  SequenceTables sequences;  ///< the five above, as kernels take them
  Buffer<std::int32_t> window_pages;
  SequenceTables window_sequences;  ///< `sequences`, with the page tables of the window pool
  Buffer<ImagePlace> places;        ///< for each row of the batch
  RunTable runs;

  /// For one operation at a time, to use as it likes.
  Buffer<std::byte> scratch;
  std::size_t fused_half_bytes;
  Buffer<std::byte> fused_tiles;           ///< see fused_tile_bytes()
  Buffer<unsigned> arrivals;               ///< for last_to_arrive, which leaves them zero
  Buffer<unsigned long long> fixup_slots;  ///< see GemvParams
  std::map<std::shared_ptr<const std::vector<float>>, Buffer<float>> signs;
  std::map<std::string, Buffer<float>> norm_weights;  ///< by their bytes
  Buffer<unsigned long long> expert_bytes_read;       ///< outside the resident kernel
};

}  // namespace thinbit::cuda
