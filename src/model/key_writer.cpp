#include "model/key_writer.h"

#include <utility>

#include "formats/gguf/byte_reader.h"

namespace thinbit {

std::shared_ptr<const Metadata> read_back(const MetadataWriter& writer) {
  const auto both = std::make_shared<std::pair<std::vector<std::byte>, Metadata>>();
  writer.append_entries(both->first);
  ByteReader reader(both->first);
  both->second = Metadata::read(reader, writer.entries.size());
  return {both, &both->second};
}

}  // namespace thinbit
