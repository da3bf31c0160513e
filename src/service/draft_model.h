#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "backend/memory_plan.h"
#include "engine/speculation/drafter.h"
#include "model/model_file.h"
#include "service/device.h"

namespace thinbit {

/// Fails, naming the first difference, unless a token means the same to both. One may have a few
/// more at the end, and control tokens may have other names.
void check_same_vocabulary(const Tokenizer& model, const Tokenizer& draft);

/// A second model, which is on its way to the device of the one that it drafts for.
class DraftModel {
 public:
  DraftModel(const LocalModel& source, const ModelFile& drafted_for);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const WeightBytes& weight_bytes() const { return weight_bytes_; }

  // These two take the capacity of the model that it drafts for.
  [[nodiscard]] MemoryUse planned_gpu_memory(const Capacity& capacity) const;
  void load(const Device& device, const Capacity& capacity, const BackendOptions& options);

  // These need load().
  [[nodiscard]] MemoryUse memory_use() const { return backend_->memory_use(); }
  [[nodiscard]] std::unique_ptr<Drafter> make_drafter() const;

 private:
  std::string name_;
  Model model_;
  WeightBytes weight_bytes_;
  std::size_t state_bytes_ = 0;
  Capacity capacity_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace thinbit
