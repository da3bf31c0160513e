#include "formats/gguf/gguf.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "formats/quantize/random_weights.h"
#include "support/expect_error.h"
#include "support/gguf_writer.h"
#include "support/temp_dir.h"

namespace thinbit {
namespace {

using test::Bytes;
using test::GgufWriter;

constexpr std::uint64_t kHuge = std::numeric_limits<std::uint64_t>::max();
constexpr std::string_view kLfsPointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a2146\nsize 1158654496\n";

class Gguf : public testing::Test {
 protected:
  Gguf() {
    writer.set("general.architecture", "llama");
    writer.set("tokens", std::vector<std::string>{"a", "bc"});
    for (const auto& [name, type] : {std::pair{"a", "q8_0"}, {"b", "f32"}, {"c", "q4_0"}}) {
      writer.add_tensor(name, tensor_type(type), {3, 32},
                        random_matrix_bytes(tensor_type(type), 3, 32, 1));
    }
  }

  GgufFile open(std::span<const std::byte> bytes) { return GgufFile(dir.write("m.gguf", bytes)); }
  GgufFile open() { return open(writer.bytes()); }

  void expect_tensors(const GgufFile& file) {
    EXPECT_EQ(file.metadata().get<std::string_view>("general.architecture"), "llama");
    ASSERT_EQ(file.tensors().size(), writer.tensors.size());
    for (const auto& written : writer.tensors) {
      const TensorInfo& tensor = file.tensors().get(written.name);
      EXPECT_EQ(tensor.type->gguf_id, written.type_id);
      EXPECT_EQ(tensor.shape, written.shape);
      EXPECT_TRUE(std::ranges::equal(tensor.bytes, written.data));
    }
  }

  test::TempDir dir;
  GgufWriter writer;
};

TEST(GgufMetadata, ReadsEveryValueTypeThatTheGgufPackageWrites) {
  const GgufFile file("tests/formats/data/oracle.gguf");
  const Metadata& metadata = file.metadata();
  for (const int bits : {8, 16, 32, 64}) {
    EXPECT_EQ(metadata.get<std::uint64_t>(fmt::format("u{}", bits)), kHuge >> (64 - bits));
    EXPECT_EQ(metadata.get<std::int64_t>(fmt::format("i{}", bits)),
              std::numeric_limits<std::int64_t>::min() >> (64 - bits));
  }
  EXPECT_EQ(metadata.get<std::int32_t>("u8"), 255);
  EXPECT_EQ(metadata.get<float>("i8"), -128);
  EXPECT_EQ(metadata.get<float>("f32.value"), 1e-6F);
  EXPECT_EQ(metadata.get<double>("f64.value"), 0.1);
  EXPECT_TRUE(metadata.get<bool>("bool"));
  EXPECT_EQ(metadata.get_array<std::string_view>("strings"),
            (std::vector<std::string_view>{"a", "", "né\n"}));
  EXPECT_EQ(metadata.get_array<std::int64_t>("integers"),
            (std::vector<std::int64_t>{1, -2, 3, 4, 5}));
  EXPECT_EQ(metadata.get_array<float>("floats"), (std::vector{0.5F, -2.0F}));
  EXPECT_EQ(metadata.get_array<bool>("bools"), (std::vector{true, false}));
  EXPECT_FALSE(metadata.find<bool>("absent"));

  EXPECT_EQ(metadata.entries().front().key, "general.architecture");
  EXPECT_EQ(metadata.entry("f32.value")->summary(), "1e-06");
  EXPECT_EQ(metadata.entry("integers")->summary(), "[1, -2, 3, 4, ...]");
  EXPECT_EQ(metadata.entry("strings")->summary(), R"(["a", "", "né\n"])");
}

TEST_F(Gguf, GettersNameTheKeyAndWhatItHolds) {
  writer.set("id", -1);
  writer.set("wide", 1e300);
  const GgufFile file = open();
  const Metadata& metadata = file.metadata();
  EXPECT_ERROR(metadata.get<bool>("absent"), "'absent'", "missing");
  EXPECT_ERROR(metadata.find<std::uint32_t>("id"), "'id'", "-1", "range");
  EXPECT_ERROR(metadata.find<float>("wide"), "'wide'", "range");
  EXPECT_ERROR(metadata.find<std::int64_t>("wide"), "'wide'", "f64", "expected integer");
  EXPECT_ERROR(metadata.find<std::string_view>("tokens"), "'tokens'", "string[2]");
  EXPECT_ERROR(metadata.find_array<float>("tokens"), "string[2]", "expected number array");
  EXPECT_ERROR(metadata.find_array<std::int32_t>("id"), "i32", "expected integer array");
  EXPECT_ERROR(file.tensors().get("d"), "'d'", "missing");
}

TEST_F(Gguf, SummaryIsShortAndSafeForATerminal) {
  writer.set("text", "\x1b[2J\xff" + std::string(1000, 'x'));
  const std::string summary = open().metadata().entry("text")->summary();
  EXPECT_TRUE(summary.starts_with(R"("\x1b[2J\xffxx)")) << summary;
  EXPECT_LT(summary.size(), 80);
}

TEST_F(Gguf, OpensBothVersionsWithAnyAlignmentOrNoPadding) {
  expect_tensors(open());
  EXPECT_FALSE(open().q2_choice());
  writer.version = 2;
  writer.alignment = 256;
  writer.set("general.alignment", 256U);
  expect_tensors(open());
  writer.pad_tensors = false;
  expect_tensors(open());
}

TEST_F(Gguf, VocabularyOnlyFileOpensWithOrWithoutPadding) {
  writer.tensors.clear();
  Bytes bytes = writer.header();
  expect_tensors(open(bytes));
  bytes.resize(round_up(bytes.size(), writer.alignment));
  expect_tensors(open(bytes));
}

TEST_F(Gguf, SaysWhatAFileIsInstead) {
  const auto open_text = [&](std::string_view text) {
    return open(std::as_bytes(std::span(text)));
  };
  EXPECT_ERROR(open_text(""), "m.gguf", "empty");
  EXPECT_ERROR(open_text(kLfsPointer), "m.gguf", "Git LFS pointer");
  EXPECT_ERROR(open_text("\xef\xbb\xbf\r\n<!DOCTYPE html><html>"), "HTML");
  EXPECT_ERROR(open_text("Entry not found"), "not a GGUF file", "Entry not found");
  EXPECT_ERROR(open_text("tjgg...."), "GGML");
  EXPECT_ERROR(open_text("PK\3\4...."), "PyTorch");
  EXPECT_ERROR(GgufFile("tests/formats/data/oracle.safetensors"), "is a safetensors file");
  EXPECT_ERROR(GgufFile(dir.path()), "is a directory");
  EXPECT_ERROR(GgufFile(dir / "absent.gguf"), "absent.gguf", "No such file");
  EXPECT_ERROR(GgufFile("/dev/null"), "regular file");
  writer.version = 3U << 24;
  EXPECT_ERROR(open(), "big-endian");
  writer.version = 1;
  EXPECT_ERROR(open(), "version 1");
}

TEST_F(Gguf, UnsupportedTypeIsRefusedByNameButLeavesTheMetadataReadable) {
  for (const auto& [id, name] : {std::pair{15U, "Q8_K"}, {36U, "I2_S"}, {999U, "id 999"}}) {
    writer.tensor("b").type_id = id;
    writer.set("general.name", "kept");
    const GgufFile file = open();
    EXPECT_EQ(file.metadata().get<std::string_view>("general.name"), "kept");
    EXPECT_ERROR(file.tensors(), "tensor 'b'", name);
  }
}

TEST_F(Gguf, InterruptedDownloadIsRefusedWithExpectedAndActualSize) {
  const Bytes whole = writer.bytes();
  const std::size_t header = writer.header().size();
  const std::size_t end = whole.size() - 10;  // the last tensor takes 54 bytes of 64
  for (std::size_t size = 1; size < end; ++size) {
    EXPECT_ERROR(open(std::span(whole).first(size)), "m.gguf", "truncated",
                 size < header ? "header" : fmt::format("expected {} bytes", end),
                 fmt::format("has {}", size));
  }
  expect_tensors(open(std::span(whole).first(end)));
}

TEST_F(Gguf, BytesPastTheLastTensorAreRefused) {
  Bytes bytes = writer.bytes();
  bytes.resize(bytes.size() + 100);
  EXPECT_ERROR(open(bytes), "longer than its header says");
}

TEST_F(Gguf, AlteredCountsAreRefused) {
  writer.tensor_count = kHuge;
  EXPECT_ERROR(open(), "tensors; the limit is 65536");
  writer.tensor_count = 2;
  EXPECT_ERROR(open(), "longer than its header says");
  writer.tensor_count = 4;
  EXPECT_ERROR(open(), "damaged");
  writer.tensor_count.reset();
  writer.entry_count = kHuge;
  EXPECT_ERROR(open(), "metadata keys; the limit is 65536");
}

TEST_F(Gguf, AlteredRankAndDimensionsAreRefused) {
  GgufWriter::Tensor& tensor = writer.tensor("a");
  tensor.rank = 5;
  EXPECT_ERROR(open(), "tensor 'a'", "5 dimensions");
  tensor.rank.reset();
  tensor.shape = {(std::uint64_t{1} << 59) + 3, 32};  // the product wraps round to the true one
  EXPECT_ERROR(open(), "tensor 'a'", "limit");
  tensor.shape = {0, 32};
  EXPECT_ERROR(open(), "tensor 'a'", "zero");
  tensor.shape = {2, 48};
  EXPECT_ERROR(open(), "tensor 'a'", "48 weights", "q8_0");
  tensor.shape = {2, 32};
  EXPECT_ERROR(open(), "tensor 'b' is at offset 128", "put it at 96");
}

TEST_F(Gguf, AlteredOffsetsAndAlignmentAreRefused) {
  writer.tensor("c").offset = 513;
  EXPECT_ERROR(open(), "tensor 'c'", "alignment, 32");
  writer.tensor("c").offset = 480;
  EXPECT_ERROR(open(), "tensor 'c' is at offset 480");
  writer.tensor("c").offset = kHuge - 31;
  EXPECT_ERROR(open(), "tensor 'c'", "put it at 512");
  for (const std::uint32_t alignment : {0U, 24U}) {
    writer.set("general.alignment", alignment);
    EXPECT_ERROR(open(), "general.alignment", "power of two");
  }
  writer.set("general.alignment", "32");
  EXPECT_ERROR(open(), "general.alignment", "string");
}

TEST_F(Gguf, AlteredValueTypesAndLengthsAreRefused) {
  const auto open_with_array = [&](std::uint32_t element_type, std::uint64_t count) {
    Bytes value;
    append(value, element_type);
    append(value, count);
    writer.set_encoded("tokens", 9, value);
    return open();
  };
  EXPECT_ERROR(open_with_array(13, 1), "'tokens'", "value type 13");
  EXPECT_ERROR(open_with_array(9, 1), "'tokens'", "arrays of arrays");
  EXPECT_ERROR(open_with_array(10, std::uint64_t{1} << 61), "'tokens'", "limit");
  EXPECT_ERROR(open_with_array(8, 1'000'000), "'tokens'", "damaged");
  writer.set_encoded("tokens", 8, Bytes(8, std::byte{0xff}));
  EXPECT_ERROR(open(), "'tokens'", std::to_string(kHuge));
}

TEST_F(Gguf, NamesMustBeUniqueShortText) {
  writer.tensors[1].name = "a";
  EXPECT_ERROR(open(), "two tensors called 'a'");
  writer.tensors[1].name = "\x1b[2J";
  EXPECT_ERROR(open(), R"('\x1b[2J' is not plain text)");
  writer.tensors[1].name = std::string(1025, 'x');
  EXPECT_ERROR(open(), "limit is 1024");
  writer.entries.push_back(writer.entries.back());
  EXPECT_ERROR(open(), "'tokens' appears twice");
}

class GgufShards : public Gguf {
 protected:
  std::filesystem::path path(std::size_t number) {
    return dir / fmt::format("m-{:05}-of-00003.gguf", number);
  }

  GgufFile open_shard(std::size_t number) {
    for (std::size_t i = 0; i < shards.size(); ++i) shards[i].write(path(i + 1));
    return GgufFile(path(number));
  }

  std::vector<GgufWriter> shards = writer.split(3);
};

TEST_F(GgufShards, AnyShardOpensTheWholeModel) {
  for (std::size_t number = 1; number <= 3; ++number) {
    const GgufFile file = open_shard(number);
    expect_tensors(file);
    EXPECT_TRUE(std::ranges::equal(file.paths(), std::array{path(1), path(2), path(3)}));
  }
}

TEST_F(GgufShards, FirstShardMayHoldOnlyMetadata) {
  shards[1].tensors.push_back(shards[0].tensors.back());
  shards[0].tensors.clear();
  expect_tensors(open_shard(1));
}

TEST_F(GgufShards, AreFoundThroughLinksToBlobs) {
  for (std::size_t i = 0; i < 3; ++i) {
    std::filesystem::create_symlink(dir.write(fmt::format("blobs/{}", i), shards[i].bytes()),
                                    path(i + 1));
  }
  expect_tensors(GgufFile(path(2)));
}

TEST_F(GgufShards, MergedFileKeepsItsKeysWithACountOfZero) {
  writer.set("split.no", std::uint16_t{0});
  writer.set("split.count", std::uint16_t{0});
  expect_tensors(open());
}

TEST_F(GgufShards, MissingOrUnfinishedShardIsNamed) {
  open_shard(1);
  std::filesystem::remove(path(3));
  EXPECT_ERROR(GgufFile(path(1)), "shard 3 of 3 is missing", path(3).string());
  dir.write(path(3), kLfsPointer);
  EXPECT_ERROR(GgufFile(path(1)), path(3).string(), "Git LFS pointer");
  dir.write(path(3), "<html><body>404</body></html>");
  EXPECT_ERROR(GgufFile(path(2)), path(3).string(), "HTML");
  dir.write(path(3), shards[2].header());
  EXPECT_ERROR(GgufFile(path(1)), path(3).string(), "truncated");
}

TEST_F(GgufShards, MustAgreeWithTheirNamesAndEachOther) {
  EXPECT_ERROR(open(shards[1].bytes()), "must end in -00002-of-00003.gguf");
  std::swap(shards[1], shards[2]);
  EXPECT_ERROR(open_shard(1), path(2).string(), "should be shard 2 of 3");

  shards = writer.split(3);
  shards[2].tensors.back().name = "a";
  EXPECT_ERROR(open_shard(1), path(3).string(), "two tensors called 'a'");
  shards[2].tensors.clear();
  EXPECT_ERROR(open_shard(1), "split.tensors.count is 3", "hold 2");
  shards[2].set("split.tensors.count", 7);
  EXPECT_ERROR(open_shard(1), path(3).string(), "another model");
  shards[0].set("split.no", 3);
  EXPECT_ERROR(open_shard(1), "split.no is 3");
  shards[0].set("split.count", 60000);
  EXPECT_ERROR(open_shard(1), "limit is 1024");
}

}  // namespace
}  // namespace thinbit
