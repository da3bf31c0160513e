#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace thinbit {

/// The preconditions of Backend, in one place for every back end. Each method stands for the call
/// of the same name and fails if that call is not allowed.
class BackendChecks {
 public:
  BackendChecks(const Model& model, const Capacity& capacity);

  void set_tokens(std::size_t sequence, std::size_t position,
                  std::span<const TokenId> tokens) const;
  void set_images(std::size_t sequence, std::span<const ImageSpan> images);
  void set_pages(std::size_t sequence, std::size_t first, std::span<const std::int32_t> pages);
  void set_window_pages(std::size_t sequence, std::size_t first,
                        std::span<const std::int32_t> pages);
  void set_sampling(std::size_t sequence) const;
  void set_biases(std::size_t sequence, std::span<const LogitBias> biases) const;
  void set_breakers(std::size_t sequence, std::size_t words) const;
  void set_mask(std::size_t sequence, std::size_t words) const;
  void copy_page(std::size_t from, std::size_t to) const;
  void copy_window_page(std::size_t from, std::size_t to) const;
  void submit(const Batch& batch);
  void collect();
  void logprobs(std::size_t output) const;
  void accept_drafts(std::size_t sequence, std::size_t count);
  void feed_draft_layer(const DraftBatch& batch);
  void submit_to_draft_layer(const DraftBatch& batch);
  void save_snapshot(std::size_t sequence, std::size_t slot);
  void load_snapshot(std::size_t sequence, std::size_t slot);
  void save_state(std::size_t sequence, std::size_t bytes) const;
  void restore_state(std::size_t sequence, std::size_t position, std::size_t bytes);
  /// Stands for both Backend::read and Backend::write.
  void access(BufferId buffer, std::size_t row, std::size_t count) const;
  /// Stands for both Backend::read_rows and Backend::write_rows.
  void access_rows(BufferId buffer, std::size_t first, std::size_t width, std::size_t count) const;

 private:
  /// Neighbouring entries of a page table.
  struct Entries {
    std::size_t first = 0;
    std::size_t end = 0;
  };

  void check_sequence(std::size_t sequence) const;
  void check_token(TokenId token) const;
  void check_slot(std::size_t slot) const;
  void check_state(std::size_t sequence, std::size_t bytes) const;
  void check_rows(std::span<const Row> rows, std::size_t outputs) const;
  void check_image_rows(std::span<const Row> rows) const;
  void check_runs(std::span<const Row> rows, std::string_view rule);
  void check_drafts(const Batch& batch);
  void check_sources(const DraftBatch& batch, std::size_t source_rows) const;
  void check_room_in_flight() const;
  void advance_states(const Batch& batch);

  Capacity capacity_;
  BufferId logits_;
  std::size_t vocabulary_;
  std::vector<std::size_t> buffer_sizes_;
  std::vector<std::size_t> mapped_pages_;  // leading table entries of each sequence that were set
  std::vector<Entries> window_entries_;    // the run of each window table that was set last
  std::size_t state_bytes_;
  std::vector<std::size_t> state_lengths_;  // the positions that each sequence's state has taken in
  std::vector<std::size_t> snapshot_lengths_;  // the positions that each slot has taken in
  std::vector<bool> in_batch_;                 // for each sequence, while a batch is checked
  std::vector<std::size_t> open_drafts_;       // each sequence's drafts that may yet be accepted
  std::size_t in_flight_ = 0;
  bool has_draft_layer_;
  bool sees_whole_images_;
  std::vector<std::vector<ImageSpan>> images_;  // of each sequence
  std::size_t unfed_rows_ = 0;   // the latest Batch's rows, while its buffers are whole
  std::size_t hidden_rows_ = 0;  // rows in the draft layer's hidden buffer
};

}  // namespace thinbit
