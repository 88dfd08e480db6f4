#pragma once

#include <vector>

#include "kernel/program.h"

namespace reprise::kernel {

// What a task does to memory that the threads of a block share.
struct Access {
  int storage = 0;
  bool writes = false;
  // If not 0, each thread touches only the elements that are its own at this run length, counting
  // the threads from `first_thread`.
  int64_t run_length = 0;
  int64_t first_thread = 0;

  auto operator<=>(const Access&) const = default;  // NOLINT(modernize-use-nullptr)

  // Whether the two, on one storage, meet only within threads.
  bool is_in_step_with(const Access& other) const {
    return run_length > 0 && run_length == other.run_length && first_thread == other.first_thread;
  }
};

std::vector<Access> accesses_of(const Task& task, const std::vector<Storage>& storages);

}  // namespace reprise::kernel
