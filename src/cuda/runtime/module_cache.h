#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "cuda/runtime/context.h"
#include "cuda/runtime/handle.h"

namespace thinbit::cuda {

/// A loaded kernel whose one argument is a Params.
template <class Params>
struct Kernel {
  CUfunction function = nullptr;
};

/// The embedded modules of one context, each loaded when first wanted. Safe from many threads.
class ModuleCache {
 public:
  explicit ModuleCache(const Context& context) : context_(context) {}

  /// Loads every module now.
  void preload();

  /// The kernel called `name` in the module Params::kModule.
  template <class Params>
  Kernel<Params> kernel(const std::string& name) {
    return {function(Params::kModule, name)};
  }

 private:
  CUmodule module(std::string_view name);
  CUfunction function(std::string_view module_name, const std::string& name);

  const Context& context_;
  std::mutex mutex_;  // guards the maps, and is never held across a driver call
  std::map<std::string, Handle<CUmodule>, std::less<>> modules_;
  std::map<std::pair<CUmodule, std::string>, CUfunction> functions_;
};

}  // namespace thinbit::cuda
