#include "formats/safetensors.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <string>

#include "formats/json_file.h"
#include "support/expect_error.h"
#include "support/gguf_writer.h"
#include "support/temp_dir.h"

namespace thinbit {
namespace {

constexpr const char* kIndex = "model.safetensors.index.json";

/// A file whose data are the BF16 numbers 1 and -2.
test::Bytes file_bytes(std::string_view header) {
  test::Bytes bytes;
  append(bytes, header);
  append(bytes, 0xc0003f80U);
  return bytes;
}

std::string header(std::string_view name, std::string_view dtype = R"("BF16")",
                   std::string_view shape = "[1,2]", std::string_view offsets = "[0,4]") {
  return fmt::format(R"({{"{}":{{"dtype":{},"shape":{},"data_offsets":{}}}}})", name, dtype, shape,
                     offsets);
}

class Safetensors : public testing::Test {
 protected:
  SafetensorsFile open(std::span<const std::byte> bytes) {
    dir.write("model.safetensors", bytes);
    return SafetensorsFile(dir.path());
  }

  SafetensorsFile open_tensor(std::string_view dtype, std::string_view shape,
                              std::string_view offsets) {
    return open(file_bytes(header("w", dtype, shape, offsets)));
  }

  SafetensorsFile open_index(std::string_view weight_map) {
    dir.write("1.safetensors", file_bytes(header("a")));
    dir.write("2.safetensors", file_bytes(header("b")));
    dir.write(kIndex, fmt::format(R"({{"weight_map":{}}})", weight_map));
    return SafetensorsFile(dir.path());
  }

  test::TempDir dir;
};

TEST_F(Safetensors, ReadsWhatTheSafetensorsPackageWrites) {
  const SafetensorsFile file("tests/formats/data/oracle.safetensors");
  EXPECT_EQ(file.tensors().size(), 3);
  const TensorInfo& matrix = file.tensors().get("matrix");
  EXPECT_EQ(matrix.type->name, "f16");
  EXPECT_EQ(matrix.rows(), 2);
  EXPECT_EQ(matrix.columns(), 3);
  EXPECT_EQ(matrix.to_floats(), (std::vector<float>{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(file.tensors().get("vector").to_floats(), (std::vector<float>{0.5, -1}));
  EXPECT_EQ(file.tensors().get("scalar").to_floats(), std::vector<float>{7});
}

TEST_F(Safetensors, OpensAFolderOfShards) {
  const SafetensorsFile file = open_index(R"({"a":"1.safetensors","b":"2.safetensors"})");
  EXPECT_EQ(file.paths().size(), 2);
  EXPECT_EQ(file.tensors().get("a").to_floats(), (std::vector<float>{1, -2}));
  EXPECT_EQ(file.tensors().get("b").to_floats(), (std::vector<float>{1, -2}));
}

TEST_F(Safetensors, IndexMustMatchTheFolder) {
  EXPECT_ERROR(SafetensorsFile(dir.path()), "neither model.safetensors nor", kIndex);
  EXPECT_ERROR(open_index(R"({"a":"3.safetensors"})"), "missing", "3.safetensors");
  EXPECT_ERROR(open_index(R"({"c":"1.safetensors"})"), kIndex, "'c'", "1.safetensors");
  EXPECT_ERROR(open_index(R"({"a":"../1.safetensors"})"), kIndex, "same folder");
  EXPECT_ERROR(open_index(R"({"a":1})"), kIndex, "'a'");
  EXPECT_ERROR(open_index("[]"), kIndex, "weight_map");
  dir.write("3.safetensors", file_bytes(header("a")));
  EXPECT_ERROR(open_index(R"({"a":"1.safetensors","b":"3.safetensors"})"),
               "two tensors called 'a'");
}

TEST_F(Safetensors, InterruptedDownloadIsRefusedWithExpectedAndActualSize) {
  const test::Bytes whole = file_bytes(header("w"));
  for (std::size_t size = 1; size < whole.size(); ++size) {
    EXPECT_ERROR(open(std::span(whole).first(size)), "model.safetensors", "truncated", "expected",
                 fmt::format("has {}", size));
  }
}

TEST_F(Safetensors, SaysWhatAFileIsInstead) {
  const auto open_text = [&](std::string_view text) {
    return open(std::as_bytes(std::span(text)));
  };
  EXPECT_ERROR(open_text(""), "empty");
  EXPECT_ERROR(open_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
  EXPECT_ERROR(open_text("<!doctype html>"), "HTML");
  EXPECT_ERROR(open_text("Entry not found"), "not a safetensors file");
  EXPECT_ERROR(open_text("12345678{}"), "limit");
  EXPECT_ERROR(SafetensorsFile("tests/formats/data/oracle.gguf"), "is a GGUF file");
}

TEST_F(Safetensors, AlteredFieldsAreRefused) {
  constexpr const char* kHalf = R"("F16")";
  EXPECT_ERROR(open_tensor(R"("F8_E4M3")", "[4]", "[0,4]"), "tensor 'w'", "F8_E4M3");
  EXPECT_ERROR(open_tensor("16", "[2]", "[0,4]"), "dtype");
  EXPECT_ERROR(open_tensor(kHalf, "[-2]", "[0,4]"), "shape");
  EXPECT_ERROR(open_tensor(kHalf, "[2.5]", "[0,4]"), "shape");
  EXPECT_ERROR(open_tensor(kHalf, "[3]", "[0,4]"), "take 6 bytes", "span 4");
  EXPECT_ERROR(open_tensor(kHalf, "[9223372036854775809,2]", "[0,4]"), "limit");
  EXPECT_ERROR(open_tensor(kHalf, "[2]", "[4,0]"), "data_offsets");
  EXPECT_ERROR(open_tensor(kHalf, "[2]", "[4]"), "data_offsets");
  EXPECT_ERROR(open_tensor(kHalf, "[1]", "[2,4]"), "at offset 2");
  EXPECT_ERROR(open_tensor(kHalf, "[1]", "[0,2]"), "longer than its header says");
  EXPECT_ERROR(open(file_bytes(R"({"w":3})")), "tensor 'w'");
}

TEST(JsonFile, ReadsFilesAsEditorsAndPythonSaveThem) {
  test::TempDir dir;
  const auto json = read_json_file(dir.write(
      "c.json", "\xef\xbb\xbf{\r\n\"a\": [-1, Infinity, -Infinity, NaN],\r\n\"b\": \"\\\" NaN\"}"));
  EXPECT_EQ(json.dump(), R"({"a":[-1,null,null,null],"b":"\" NaN"})");
  EXPECT_EQ(read_json_file(dir.write("c.json", std::string_view("\xff\xfe{\0}\0", 6))).dump(),
            "{}");
}

TEST(JsonFile, ErrorsNameTheFileAndTheFault) {
  test::TempDir dir;
  const auto read = [&](std::string_view text) {
    return read_json_file(dir.write("c.json", text));
  };
  EXPECT_ERROR(read("{\n\"a\": 1,\n}"), "c.json", "not valid JSON", "line 3");
  EXPECT_ERROR(read(R"({"a": 1e999})"), "c.json", "1e999");
  EXPECT_ERROR(read("[]"), "c.json", "object", "array");
  EXPECT_ERROR(read(""), "c.json", "empty");
  EXPECT_ERROR(read("version https://git-lfs.github.com/spec/v1\n"), "c.json", "Git LFS");
  EXPECT_ERROR(read_json_file(dir.write("c.json", "{    }"), 5), "c.json");
  EXPECT_ERROR(parse_json_object(std::string_view("{}\0{", 4), "header"), "header", "NUL");
}

TEST(JsonFile, NestingIsLimitedOutsideStrings) {
  const auto nested = [](std::size_t depth) {
    return "{\"a\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  EXPECT_EQ(parse_json_object(nested(kMaxJsonDepth), "text").size(), 1);
  EXPECT_ERROR(parse_json_object(nested(kMaxJsonDepth + 1), "text"), "64 levels");
  EXPECT_EQ(parse_json_object("{\"" + std::string(100, '[') + "\":0}", "text").size(), 1);
}

}  // namespace
}  // namespace thinbit
