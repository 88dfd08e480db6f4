#include "runtime/placement.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "runtime/graph_cache.h"

namespace reprise::inline runtime {
namespace {

uintptr_t number_of(const std::byte* address) { return reinterpret_cast<uintptr_t>(address); }

}  // namespace

void check_count(const char* verb, const char* noun, size_t expected, size_t given) {
  if (given == expected) return;
  throw InputError(strf("the program {} {} {}{}, but was given {}", verb, expected, noun,
                        expected == 1 ? "" : "s", given));
}

void Placement::set(const Device& device, const Plan& plan, const Buffers& given) {
  check_count("takes", "argument", plan.arguments.size(), given.arguments.size());
  check_count("has", "result", plan.results.size(), given.results.size());
  argument_count_ = plan.arguments.size();
  buffers_.clear();
  aliases_.clear();
  any_on_host_ = false;
  is_trusted_ = given.are_trusted;
  is_padded_ = given.extent.padding != nullptr;
  for (size_t i = 0; i < argument_count_; ++i)
    add(device, plan.arguments[i], given.arguments[i], given.extent);
  for (size_t i = 0; i < plan.results.size(); ++i)
    add(device, plan.results[i], given.results[i], given.extent);
  if (given.donated.empty() && !given.variable.empty())
    prefer_slots(given.variable, device.costs());
  if (given.are_trusted && given.donated.empty()) return;
  mark_donated(given.donated);
  check_overlaps();
}

std::string Placement::name_of(size_t buffer) const {
  return buffer < argument_count_ ? strf("argument {}", buffer)
                                  : strf("result {}", buffer - argument_count_);
}

void Placement::add(const Device& device, const TensorType& type, std::byte* address,
                    const Extent& extent) {
  Buffer buffer{address, type.bytes(), type.bytes()};
  if (const int64_t axis = extent.axis_of(buffers_.size()); axis != Padding::kNoAxis) {
    buffer.bytes = buffer.whole_bytes / extent.padding->size * extent.size;
    buffer.pieces = product(std::span(type.dims).first(axis));
  }
  if (buffer.bytes > 0 && !is_trusted_) {
    try {
      if (address == nullptr) throw InputError("its address is null");
      const int alignment = storage_bytes(real_dtype(type.dtype));
      if (number_of(address) % alignment != 0) {
        throw InputError(strf("its address is not a multiple of {}", alignment));
      }
      buffer.on_host = !device.reaches(address);
    } catch (const InputError& error) {
      throw InputError(strf("{}: {}", name_of(buffers_.size()), error.what()));
    }
    any_on_host_ = any_on_host_ || buffer.on_host;
  }
  buffer.needs_slot = buffer.bytes > 0 && (buffer.on_host || buffer.bytes < buffer.whole_bytes ||
                                           number_of(address) % kBufferAlignment != 0);
  buffers_.push_back(buffer);
}

void Placement::prefer_slots(std::span<const int32_t> variable, const CostModel& costs) {
  for (const int32_t i : variable) {
    Buffer& buffer = buffers_[i];
    buffer.needs_slot |= buffer.bytes > 0 && is_cheap_to_copy(buffer.bytes, costs);
  }
}

void Placement::mark_donated(std::span<const int32_t> donated) {
  written_.assign(argument_count_, false);
  for (const int32_t argument : donated) {
    if (argument < 0 || std::cmp_greater_equal(argument, argument_count_)) {
      throw InputError(strf("there is no argument {} to donate", argument));
    }
    if (written_[argument]) throw InputError(strf("argument {} is donated twice", argument));
    written_[argument] = true;
  }
  written_.resize(buffers_.size(), true);
}

void Placement::check_overlaps() {
  by_address_.clear();
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i].bytes > 0) by_address_.push_back(i);
  }
  std::ranges::sort(by_address_, {}, [&](size_t i) { return number_of(buffers_[i].address); });
  for (auto first = by_address_.begin(); first != by_address_.end(); ++first) {
    const uintptr_t end = number_of(buffers_[*first].address) + buffers_[*first].bytes;
    for (auto second = first + 1;
         second != by_address_.end() && number_of(buffers_[*second].address) < end; ++second) {
      check_pair(std::min(*first, *second), std::max(*first, *second));
    }
  }
  std::ranges::sort(aliases_, {}, &Alias::argument);
}

void Placement::check_pair(size_t first, size_t second) {
  if (!written_[first] && !written_[second]) return;
  const auto refuse = [&](const char* reason) {
    throw InputError(strf("{} and {} overlap{}", name_of(first), name_of(second), reason));
  };
  if (first >= argument_count_) refuse("");
  if (second < argument_count_) {
    refuse(written_[first] && written_[second] ? ", so one buffer is donated twice"
                                               : ", and one of them is donated");
  }
  if (!written_[first]) refuse(", and the argument is not donated");
  const Buffer& argument = buffers_[first];
  const Buffer& result = buffers_[second];
  if (argument.address != result.address || argument.bytes != result.bytes) {
    refuse(", but are not the very same bytes");
  }
  if (!argument.needs_slot) {
    aliases_.push_back({static_cast<int>(first), static_cast<int>(second - argument_count_)});
  }
}

}  // namespace reprise::inline runtime
