#include <gtest/gtest.h>

#include <algorithm>

#include "formats/gguf/byte_reader.h"
#include "hub/fetch_fixture.h"
#include "model/model_file.h"
#include "support/tiny_model.h"

namespace thinbit::test {
namespace {

constexpr std::size_t kFirstRead = 65'536;

std::string text_of(const GgufWriter& writer) { return std::string(as_text(writer.bytes())); }

GgufWriter with_unknown_type() {
  GgufWriter writer = TinyModel{}.gguf();
  writer.tensors.back().type_id = 999;
  return writer;
}

class CheckedFetch : public Fetch {
 protected:
  void SetUp() override {
    Fetch::SetUp();
    options.use = {.weights = true, .tokenizer = true};
    hub.files.clear();
  }

  /// How many bytes of the files whose names contain `part` were asked for.
  [[nodiscard]] std::size_t bytes_asked(const std::string& part) const {
    std::size_t bytes = 0;
    for (const Request& request : hub.server.requests(part)) {
      const std::string name = request.target.substr(request.target.rfind('/') + 1);
      bytes += request.count > 0 ? request.count : hub.files.at(name).size() - request.offset;
    }
    return bytes;
  }

  void publish(const HfFolder& folder) {
    folder.write(cache / "source");
    hub.files = {{"config.json", contents(cache / "source/config.json")},
                 {"tokenizer.json", "{}"},
                 {"model.safetensors", contents(cache / "source/model.safetensors")}};
    options.use.tokenizer = false;
  }
};

TEST_F(CheckedFetch, AGgufFileThatCannotRunIsRefusedFromItsHeader) {
  GgufWriter other_family = TinyModel{}.gguf();
  other_family.set("general.architecture", "mamba");
  GgufWriter experts = TinyModel{}.gguf();
  experts.set("qwen3.expert_count", 8U);
  GgufWriter incomplete = TinyModel{}.gguf();
  incomplete.erase("blk.1.ffn_up.weight");
  GgufWriter other_tokenizer = TinyModel{}.gguf();
  other_tokenizer.set("tokenizer.ggml.model", "rwkv");
  std::size_t tries = 0;
  for (const auto& [writer, reason] : {std::pair(other_family, "mamba"),
                                       {experts, "mixture of experts"},
                                       {incomplete, "blk.1.ffn_up.weight"},
                                       {other_tokenizer, "rwkv"},
                                       {with_unknown_type(), "999"}}) {
    hub.commit[0] = static_cast<char>('0' + ++tries);
    hub.files = {{kModel, text_of(writer)}};
    EXPECT_ERROR(fetch(), "acme/tiny cannot run: tiny-Q4_0.gguf: ", reason);
    EXPECT_EQ(bytes_asked(kModel), tries * kFirstRead);
  }
  EXPECT_TRUE(fs::is_empty(cache / kRepoFolder / "blobs"));
}

TEST_F(CheckedFetch, OnlyWhatWillBeReadIsChecked) {
  hub.files = {{kModel, text_of(with_unknown_type())}};
  options.use.weights = false;
  EXPECT_EQ(contents(fetch().path), hub.files[kModel]);
}

TEST_F(CheckedFetch, TheDefaultIsTheFirstTypeThatRuns) {
  hub.files = {{"m-Q4_K_M.gguf", text_of(with_unknown_type())},
               {"m-Q4_0.gguf", "<!DOCTYPE html>"},
               {"m-Q8_0.gguf", text_of(TinyModel{}.gguf())},
               {"m-F16.gguf", "never read"}};
  EXPECT_EQ(fetch().path, snapshot() / "m-Q8_0.gguf");
  EXPECT_TRUE(noticed("taking m-Q8_0.gguf, as the usual choice cannot run: m-Q4_K_M.gguf"));
  EXPECT_EQ(bytes_asked("Q4_K_M"), kFirstRead);
  EXPECT_EQ(bytes_asked("F16"), 0);
  EXPECT_ERROR(fetch(":Q4_K_M"), "cannot run");

  cache.write(snapshot() / "m-Q4_K_M.gguf", hub.files["m-Q4_K_M.gguf"]);  // by another client
  EXPECT_EQ(fetch().path, snapshot() / "m-Q8_0.gguf");
  EXPECT_EQ(fetch_offline().path, snapshot() / "m-Q8_0.gguf");
}

TEST_F(CheckedFetch, WhateverLoadsIsLetThrough) {
  GgufWriter divisors = TinyModel{.architecture = "llama"}.gguf();
  const std::vector<float> values(32, 2);
  divisors.add_tensor("rope_freqs.weight", tensor_type("f32"), {32},
                      std::as_bytes(std::span(values)));
  GgufWriter long_header = TinyModel{}.gguf();
  long_header.set("general.description", std::string(5 * kFirstRead, 'x'));
  for (const GgufWriter& writer :
       {divisors, long_header, TinyModel{.type = "q2_0"}.gguf(),
        TinyModel{.type = "q2_0_g128"}.gguf(), TinyModel{.architecture = "qwen35moe"}.gguf(),
        TinyModel{.architecture = "qwen35", .rotation_block = 128}.gguf()}) {
    fs::remove_all(cache / kRepoFolder);
    hub.files = {{kModel, text_of(writer)}};
    EXPECT_EQ(ModelFile(fetch().path).model().vocabulary, TinyModel{}.vocabulary);
  }
  EXPECT_EQ(notices, "");
}

TEST_F(CheckedFetch, EveryShardIsCheckedBeforeAnyIsFetched) {
  std::vector<GgufWriter> shards = TinyModel{}.gguf().split(2);
  const std::string second = "m-00002-of-00002.gguf";
  const std::string sound = text_of(shards[1]);
  shards[1].tensors.back().type_id = 999;
  hub.files = {{"m-00001-of-00002.gguf", text_of(shards[0])}, {second, text_of(shards[1])}};
  EXPECT_ERROR(fetch(), second, "999");
  EXPECT_EQ(bytes_asked(".gguf"), 2 * kFirstRead);
  hub.commit.assign(40, 'b');
  hub.files[second] = sound;
  EXPECT_EQ(ModelFile(fetch().path).model().vocabulary, TinyModel{}.vocabulary);
}

TEST_F(CheckedFetch, AServerThatIgnoresRangesOrBreaksOffStillGivesTheHeader) {
  GgufWriter writer = TinyModel{}.gguf();
  writer.set("general.description", std::string(3 * kFirstRead, 'x'));
  hub.files = {{kModel, text_of(writer)}};
  answer("/resolve/", {.body = hub.files[kModel]});
  EXPECT_EQ(contents(fetch().path), hub.files[kModel]);
  fs::remove_all(cache / kRepoFolder);
  spoil("/resolve/", [](Response& response) { response.cut_after = 50'000; });
  EXPECT_EQ(contents(fetch().path), hub.files[kModel]);
}

TEST_F(CheckedFetch, AFolderIsRefusedByItsConfigWithoutTouchingTheWeights) {
  for (const auto& [key, value] : {std::pair("model_type", R"("mamba")"),
                                   {"quantization_config", R"({"quant_method": "awq"})"}}) {
    HfFolder folder = TinyModel{}.hugging_face();
    folder.config[key] = value;
    publish(folder);
    ++hub.commit[0];
    EXPECT_ERROR(fetch(), "acme/tiny cannot run", "not supported");
  }
  EXPECT_EQ(bytes_asked("model.safetensors"), 0);
}

TEST_F(CheckedFetch, AFolderIsRefusedByItsHeaderItsTokenizerOrTheTypeAskedFor) {
  HfFolder folder = TinyModel{}.hugging_face();
  publish(folder);
  EXPECT_ERROR(fetch(":q9_9"), "q9_9");
  options.use.tokenizer = true;
  EXPECT_ERROR(fetch(), "tokenizer.json");
  folder.tensors.erase("model.norm.weight");
  publish(folder);
  ++hub.commit[0];
  EXPECT_ERROR(fetch(), "model.norm.weight");
  EXPECT_EQ(bytes_asked("model.safetensors"), 3 * kFirstRead);

  publish(TinyModel{}.hugging_face());
  ++hub.commit[0];
  EXPECT_EQ(fetch(":q8_0").path, snapshot());
}

TEST_F(CheckedFetch, AnUpdateThatCannotRunLeavesTheCachedCopyInUse) {
  HfFolder folder = TinyModel{}.hugging_face();
  publish(folder);
  const fs::path old = fetch().path;
  folder.config["model_type"] = R"("mamba")";
  publish(folder);
  hub.commit.assign(40, 'b');
  for (int run = 0; run < 2; ++run) EXPECT_EQ(fetch().path, old);
  EXPECT_TRUE(noticed("using the cached copy") && noticed("mamba"));
}

}  // namespace
}  // namespace thinbit::test
