#include "server/protocols/content.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>

#include "base/os/text_file.h"
#include "base/utf8.h"
#include "server/protocols/base64.h"

namespace thinbit::server {
namespace {

/// Members of an entry that only tie it to other entries.
constexpr auto kBookkeeping = std::to_array<std::string_view>(
    {"type", "id", "call_id", "tool_use_id", "cache_control", "caller", "fingerprint"});
/// Members, at any depth, that a model cannot read.
constexpr auto kOpaque = std::to_array<std::string_view>(
    {"encrypted_content", "encrypted_index", "encrypted_stdout", "image_url", "audio_url"});

/// What a part says, unless it is no text.
using PartText = std::optional<std::string>;

std::string note_left_out(std::string_view type) {
  return fmt::format("[{:.40} left out: this model reads only text]", type);
}

[[noreturn]] void refuse_part(const JsonView& part, std::string_view advice = "") {
  part.reject(fmt::format("has type '{:.40}', but this server takes only text{}",
                          part["type"].string(), advice));
}

/// Sets a text apart from the message around it, under those of `labels` that are given.
std::string enclose(std::string_view tag, std::initializer_list<JsonView> labels,
                    std::string_view text) {
  std::string result = fmt::format("<{}>\n", tag);
  for (const JsonView& label : labels) {
    if (label) result += fmt::format("{}: {}\n", label.key(), label.string());
  }
  return result + fmt::format("{}\n</{}>", text, tag);
}

/// Base64 data, which may be a data URL.
std::string decode_data(const JsonView& data) {
  std::string_view encoded = data.string();
  if (encoded.starts_with("data:")) {
    constexpr std::string_view kMark = ";base64,";
    const std::size_t mark = encoded.find(kMark);
    if (mark == std::string_view::npos) data.reject("must be base64");
    encoded.remove_prefix(mark + kMark.size());
  }
  std::optional<std::string> bytes = decode_base64(encoded);
  if (!bytes) data.reject("must be base64");
  return *std::move(bytes);
}

PartText decode_text(const JsonView& data) {
  PartText text = decode_data(data);
  // A PDF file may happen to be valid UTF-8.
  if (text->starts_with("%PDF-") || text->find('\0') != std::string::npos ||
      find_invalid_utf8(*text)) {
    return std::nullopt;
  }
  if (text->starts_with(kUtf8Mark)) text->erase(0, kUtf8Mark.size());
  return text;
}

PartText file_text(const JsonView& file) {
  const PartText text = file["file_data"] ? decode_text(file["file_data"]) : std::nullopt;
  return text ? PartText(enclose("document", {file["filename"]}, *text)) : std::nullopt;
}

/// The inside of a document or a search result. Those do not nest.
std::string inner_text(const JsonView& content, NonText others) {
  if (content.is_string()) return content.string();
  std::string text;
  for (const JsonView& part : content.items()) {
    const std::string type = part["type"].string();
    if (type != "text" && others == NonText::kRefuse) refuse_part(part);
    append_text(text, type == "text" ? part["text"].string() : note_left_out(type));
  }
  return text;
}

PartText document_text(const JsonView& document, NonText others) {
  const JsonView source = document["source"];
  const std::string type = source["type"].string();
  PartText text;
  if (type == "text") text = source["data"].string();
  if (type == "content") text = inner_text(source["content"], others);
  if (type == "base64" && source["media_type"].string_or("").starts_with("text/")) {
    text = decode_text(source["data"]);
  }
  if (!text && others == NonText::kRefuse) refuse_part(source, " in a document");
  if (!text) return std::nullopt;
  return enclose("document", {document["title"], document["context"]}, *text);
}

PartText part_text(const JsonView& part, NonText others) {
  const std::string type = part["type"].string();
  if (type == "text" || type.ends_with("_text")) return part["text"].string();
  if (type == "refusal") return part["refusal"].string();
  if (type == "file" || type == "input_file") return file_text(part["file"].otherwise(part));
  if (type == "document") return document_text(part, others);
  if (type == "browser_state" || type == "tool_reference") return quote_entry(part);
  if (type != "search_result") return std::nullopt;
  return enclose(type, {part["title"], part["source"]}, inner_text(part["content"], others));
}

bool is_image(std::string_view type) {
  return type == "image_url" || type == "input_image" || type == "image";
}

std::string read_image(const JsonView& part, const ImageTarget& images) {
  const JsonView url = part["image_url"];
  const JsonView data = url ? (url.is_object() ? url["url"] : url) : part["source"]["data"];
  if (!data ||
      (!data.string().starts_with("data:") && data.string().find(':') != std::string::npos)) {
    part.reject("must hold the image itself, in base64: the server fetches no URL or file");
  }
  std::string file = decode_data(data);
  try {
    static_cast<void>(images.model->images->measure(file));
  } catch (const Error& error) {
    part.reject(fmt::format("cannot be read: {}", error.what()));
  }
  return images.conversation->add_image(std::move(file));
}

}  // namespace

std::string read_part(const JsonView& part, NonText others, const ImageTarget& images) {
  if (images.model != nullptr && is_image(part["type"].string())) {
    if (images.model->images != nullptr) {
      try {
        return read_image(part, images);
      } catch (const Error& error) {
        if (others == NonText::kRefuse) throw;
        return fmt::format("[image left out: {}]", error.what());
      }
    }
    if (others == NonText::kRefuse) refuse_part(part);
  }
  if (PartText text = part_text(part, others)) return std::move(*text);
  if (others == NonText::kNote) return note_left_out(part["type"].string());
  refuse_part(part, part["type"].string().ends_with("file") ? ": UTF-8, in file_data" : "");
}

std::string read_text(const JsonView& content, NonText others, const ImageTarget& images) {
  if (content.is_string()) return content.string();
  if (content && !content.is_array()) content.reject("must be a string or an array of parts");
  std::string text;
  for (const JsonView& part : content.items()) append_text(text, read_part(part, others, images));
  return text;
}

std::string quote_entry(const JsonView& entry) {
  const std::string type = entry["type"].string();
  Json kept = Json::object();
  for (const JsonView& member : entry.members()) {
    const std::string& key = member.key();
    const bool is_picture = type == "image_generation_call" && key == "result";
    if (!member || is_picture || std::ranges::count(kBookkeeping, key) != 0) continue;
    kept.add(key, member.json(kOpaque));
  }
  return fmt::format("[{} {}]", type, kept.text());
}

void append_text(std::string& text, std::string_view more) {
  const bool joins_image = text.ends_with(kImageMarkEnd) || more.starts_with(kImageMarkStart);
  if (!text.empty() && !more.empty() && !joins_image) text += '\n';
  text += more;
}

}  // namespace thinbit::server
