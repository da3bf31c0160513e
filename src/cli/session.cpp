#include "cli/session.h"

#include "backend/kv_names.h"
#include "base/byte_size.h"
#include "cli/terminal/output.h"

namespace thinbit::cli {
namespace {

Placement completed(Placement placement, const ModelSource& source, const DraftFlags* drafts) {
  placement.backend.portable = cuda::portable_kernels_requested();
  if (drafts != nullptr) placement.drafts = drafts->sources(source, placement.backend.threads);
  placement.images = source.images();
  placement.encodes_on_gpu = source.encodes_on_gpu();
  placement.notice = [](std::string_view line) { note("{}", line); };
  return placement;
}

}  // namespace

Session::Session(const ModelSource& source, const Placement& placement, const DraftFlags* drafts)
    : LoadedModel([&] { return source.locate(placement.backend.threads); },
                  completed(placement, source, drafts)) {}

Session::Session(const LocalModel& model, const ModelSource& source, const Placement& placement,
                 const DraftFlags* drafts)
    : LoadedModel([&] { return model; }, completed(placement, source, drafts)) {}

void Session::load_and_report(const Needs& needs) {
  load(needs);
  const MemoryUse memory = backend().memory_use();
  note("device: {}, {} keys, {} values, batches of up to {}", backend().description(),
       kv_type_name(capacity().kv_types.keys), kv_type_name(capacity().kv_types.values),
       capacity().rows);
  const std::string state =
      memory.state == 0 ? "" : fmt::format("{} of recurrent state, ", format_bytes(memory.state));
  note("loaded in {:.2f} s: {} of weights, {} of scratch, {}{} of KV cache for {} tokens",
       load_seconds(), format_bytes(memory.weights), format_bytes(memory.scratch), state,
       format_bytes(memory.kv_cache), capacity().context);
  if (!describe_offload().empty()) note("{}", describe_offload());
  if (projector() != nullptr) note("images: {}", describe_images());
  if (capacity().window_pages > 0) {
    note("layers with a sliding window of {} keep {} tokens", capacity().window,
         capacity().window_pages * kPageTokens);
  }
  if (const std::string drafts = describe_drafts(); !drafts.empty()) {
    note("drafts: up to {} at a time, from {}", capacity().drafts, drafts);
  }
}

}  // namespace thinbit::cli
