#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "compiler/compiler.h"
#include "compiler/contraction_choices.h"
#include "compiler/remarks.h"
#include "ir/builder.h"

namespace reprise::compiler {

// What the passes work on.
struct Lowering {
  const Module& module;
  Target& target;
  const CompileOptions& options;
  ContractionChoices& contractions;

  Region body;
  // What they find beside the body.
  Origins origins{module};
  std::vector<Kernel> loop_kernels;
  std::vector<Attention> attention;
  bool is_in_loop_kernel = false;

  Lowering clone() const {
    return {module,  target,       options,   contractions,     clone_region(body),
            origins, loop_kernels, attention, is_in_loop_kernel};
  }
};

struct Pass {
  std::string_view name;
  void (*run)(Lowering&);
  // Whether the program of a loop kernel goes through it too.
  bool lowers_to_stages = false;
};

// From a verified module to a body that is ready for fusion.
std::span<const Pass> pipeline();
// How many of its passes come before any choice between a generated matmul and a library's.
size_t passes_before_matmuls();
size_t passes_through_loop_kernels();

}  // namespace reprise::compiler
