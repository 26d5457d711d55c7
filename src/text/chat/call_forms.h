#pragma once

#include <span>

#include "text/grammar/schema.h"

namespace zubda {

/// How a family of models writes calls: `opening`, the calls, `closing`. The reader, the constraint of a
/// forced call and the writer of earlier calls all follow this. To the reader, white space in it is optional.
struct CallForm {
  enum class Several {
    kRepeated,  ///< Each call has its own opening and closing.
    kListed,    ///< They are a JSON list.
    kInARow,
  };

  std::string_view name;
  std::string_view opening;
  grammar::CallSyntax call;
  std::string_view closing;
  Several several;
  /// An answer that begins with a call needs no opening.
  bool is_bare = false;

  /// What comes before the first call, where we write it.
  std::string start() const {
    return std::string(is_bare ? "" : opening).append(several == Several::kListed ? "[" : "");
  }
  /// Whether a special token is part of it.
  bool has(std::string_view token) const;
};

std::span<const CallForm> call_forms();
/// Hermes's. It is taught to a model whose template has none, and is read beside any other, since models
/// write it unasked: Granite 3.1 does.
inline const CallForm& common_call_form() { return call_forms().front(); }

}  // namespace zubda
