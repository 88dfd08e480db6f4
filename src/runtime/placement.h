#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "device/device.h"

namespace reprise::inline runtime {

// The memory of one run: dense buffers of the plan's types, in the device's memory or the host's.
struct Buffers {
  std::span<std::byte* const> arguments;
  std::span<std::byte* const> results;
  // Arguments that the run may overwrite. A result may then be the very same buffer.
  std::span<const int32_t> donated;
  // Whether kernels reach them all, and no result overlaps another buffer unless that is
  // donated. The driver is then not asked about each address, and the run does not wait for its
  // default stream.
  bool are_trusted = false;
  Extent extent;
  // The arguments and results, numbered in one row, that other calls may pad. If they are small
  // they take their slots in this call too, so that one graph serves all.
  std::span<const int32_t> variable;
};

// An argument and a result that are one buffer.
struct Alias {
  int argument = 0;
  int result = 0;

  bool operator==(const Alias&) const = default;
};

// Buffers that have been checked. Setting it again reuses its memory.
class Placement {
 public:
  struct Buffer {
    std::byte* address = nullptr;
    int64_t bytes = 0;
    // In the plan. If that is more, it has so many pieces, and each is padded at its end.
    int64_t whole_bytes = 0;
    int64_t pieces = 1;
    bool on_host = false;
    // Whether kernels cannot use it where it is.
    bool needs_slot = false;
  };

  // Throws an InputError for buffers that the plan cannot run on.
  void set(const Device& device, const Plan& plan, const Buffers& given);

  // The arguments, and then the results.
  const std::vector<Buffer>& buffers() const { return buffers_; }
  // Those that kernels use where they are, in the order of their arguments.
  const std::vector<Alias>& aliases() const { return aliases_; }
  bool any_on_host() const { return any_on_host_; }
  bool is_trusted() const { return is_trusted_; }
  bool is_padded() const { return is_padded_; }

 private:
  std::string name_of(size_t buffer) const;
  void add(const Device& device, const TensorType& type, std::byte* address, const Extent& extent);
  void prefer_slots(std::span<const int32_t> variable, const CostModel& costs);
  void mark_donated(std::span<const int32_t> donated);
  void check_overlaps();
  void check_pair(size_t first, size_t second);

  size_t argument_count_ = 0;
  std::vector<Buffer> buffers_;
  std::vector<Alias> aliases_;
  bool any_on_host_ = false;
  bool is_trusted_ = false;
  bool is_padded_ = false;
  std::vector<bool> written_;
  std::vector<size_t> by_address_;
};

// Throws an InputError unless a call has as many arguments, or results, as the program.
void check_count(const char* verb, const char* noun, size_t expected, size_t given);

}  // namespace reprise::inline runtime
