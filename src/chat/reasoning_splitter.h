#pragma once

#include <memory>
#include <string>

#include "chat/reply_format.h"

namespace thinbit {

/// Divides a reply, byte by byte, into its reasoning and its answer. The markers belong to neither.
class ReasoningSplitter {
 public:
  /// What a byte settles, in the order of the members.
  struct Parts {
    std::string reasoning;
    std::string call;  ///< the tool that a header names, whose message follows as the answer
    std::string answer;
    bool is_prose = false;  ///< whether the answer can hold no call
    bool ends_message = false;
  };

  ReasoningSplitter() = default;
  ReasoningSplitter(const ReasoningSplitter&) = delete;
  ReasoningSplitter& operator=(const ReasoningSplitter&) = delete;
  virtual ~ReasoningSplitter() = default;

  /// `may_mark` is false for a byte that is known to start no marker.
  virtual void push(char byte, bool may_mark, Parts& parts) = 0;
  virtual void finish(bool is_cut_short, Parts& parts) = 0;

  [[nodiscard]] virtual ReasoningState state() const = 0;
};

// `format` must outlive a splitter.
[[nodiscard]] std::unique_ptr<ReasoningSplitter> make_splitter(const ReplyFormat& format);
/// For a format whose reasoning syntax has messages.
[[nodiscard]] std::unique_ptr<ReasoningSplitter> make_message_splitter(const ReplyFormat& format);

}  // namespace thinbit
