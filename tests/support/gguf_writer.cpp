#include "support/gguf_writer.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "base/portable.h"

namespace thinbit::test {

void GgufWriter::erase(std::string_view name) {
  std::erase_if(entries, [&](const Entry& entry) { return entry.key == name; });
  std::erase_if(tensors, [&](const Tensor& tensor) { return tensor.name == name; });
}

GgufWriter::Tensor& GgufWriter::add_tensor(std::string name, const TensorType& type,
                                           std::vector<std::uint64_t> shape,
                                           std::span<const std::byte> data) {
  tensors.push_back({std::move(name), type.gguf_id, std::move(shape), {data.begin(), data.end()}});
  return tensors.back();
}

GgufWriter::Tensor& GgufWriter::tensor(std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &Tensor::name);
  if (found == tensors.end()) fail("the writer has no tensor '{}'", name);
  return *found;
}

std::vector<GgufWriter> GgufWriter::split(std::size_t count) const {
  std::vector<GgufWriter> shards(count);
  shards.front().entries = entries;
  for (std::size_t i = 0; i < count; ++i) {
    shards[i].set("split.no", static_cast<std::uint16_t>(i));
    shards[i].set("split.count", static_cast<std::uint16_t>(count));
    shards[i].set("split.tensors.count", static_cast<std::int32_t>(tensors.size()));
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    shards[i * count / tensors.size()].tensors.push_back(tensors[i]);
  }
  return shards;
}

Bytes GgufWriter::header() const {
  Bytes out;
  for (const char letter : std::string_view("GGUF")) append(out, letter);
  append(out, version);
  append(out, tensor_count.value_or(tensors.size()));
  append(out, entry_count.value_or(entries.size()));
  append_entries(out);
  std::uint64_t offset = 0;
  for (const Tensor& tensor : tensors) {
    append(out, tensor.name);
    append(out, tensor.rank.value_or(tensor.shape.size()));
    std::for_each(tensor.shape.rbegin(), tensor.shape.rend(),
                  [&](std::uint64_t extent) { append(out, extent); });
    append(out, tensor.type_id);
    append(out, tensor.offset.value_or(offset));
    offset += pad_tensors ? round_up(tensor.data.size(), alignment) : tensor.data.size();
  }
  return out;
}

Bytes GgufWriter::bytes() const {
  Bytes out = header();
  if (!tensors.empty()) out.resize(round_up(out.size(), alignment));
  for (const Tensor& tensor : tensors) {
    out.insert(out.end(), tensor.data.begin(), tensor.data.end());
    if (pad_tensors) out.resize(round_up(out.size(), alignment));
  }
  return out;
}

void GgufWriter::write(const std::filesystem::path& path) const {
  const Bytes contents = bytes();
  std::filesystem::remove(path);  // truncating it instead would spoil any mapping of it
  std::ofstream stream(path, std::ios::binary);
  stream.write(reinterpret_cast<const char*>(contents.data()),
               static_cast<std::streamsize>(contents.size()));
  if (!stream.flush()) fail("cannot write {}", path.string());
}

}  // namespace thinbit::test
