#pragma once

#include <gtest/gtest.h>

#include <string>

#include "convert/writer.h"
#include "model/model_file.h"
#include "support/temp_dir.h"

namespace thinbit::test {

/// Loads a GgufWriter or an HfFolder.
class LoadingTest : public testing::Test {
 protected:
  /// A new name each time, since an earlier file may still be mapped.
  template <class Contents>
  ModelFile open(const Contents& contents, const LoadOptions& options = {}) {
    const std::filesystem::path path = dir / std::to_string(files_++);
    contents.write(path);
    return ModelFile(path, options);
  }
  template <class Contents>
  Model load(const Contents& contents) {
    return open(contents).model();
  }

  ModelFile convert_to(const ModelFile& source, const char* type) {
    const std::filesystem::path path = dir / (std::to_string(files_++) + ".gguf");
    convert::write(convert::make_plan(source, tensor_type(type)), path, {.threads = 2});
    return ModelFile(path);
  }

  TempDir dir;

 private:
  int files_ = 0;
};

}  // namespace thinbit::test
