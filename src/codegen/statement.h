#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace reprise {

// Loads from one pointer, at offsets that differ by constants.
struct LoadGroup {
  std::string pointer;
  std::string address;
  DType dtype;
  int64_t alignment;
  std::map<int64_t, std::string> names;
  // Whether an earlier function has left them in members of the stage.
  bool is_early = false;
};

// A line of a stage's body.
struct Statement {
  int indent;
  std::string text;
  std::unique_ptr<LoadGroup> loads;
  // The constant that it names, if that depends on nothing that changes.
  std::string defines;
};

// One access of a group, as up to 128 bits.
struct VectorLoad {
  std::string type;
  std::string name;
  std::string source;
  int length;
};

// The longest aligned vector that starts at `offset`, and whose elements are all `present`.
int vector_length(DType dtype, int64_t alignment, int64_t offset,
                  const std::function<bool(int)>& present);
std::vector<VectorLoad> vector_loads(const LoadGroup& group);
// Early loads are only unpacked.
std::string text_of(const Statement& statement);
std::string vector_store(const std::string& address, int64_t offset, DType dtype,
                         std::span<const std::string> values);

}  // namespace reprise
