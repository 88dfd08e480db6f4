#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "support/op_writer.h"

namespace reprise {

// A program whose results are exact, so that any right implementation gives the same ones.
struct KernelSample {
  std::string name;
  // Returns the program's results.
  std::function<Tensors(OpWriter&)> write;

  TestProgram program() const {
    OpWriter writer;
    const Tensors results = write(writer);
    return writer.finish(results);
  }
  friend std::ostream& operator<<(std::ostream& out, const KernelSample& s) {
    return out << s.name;
  }
};

using Samples = std::vector<KernelSample>;

Samples reduction_samples();
Samples indexing_samples();
Samples structure_samples();
// Each becomes fewer kernels than it has stages.
Samples packing_samples();
Samples head_samples();

inline Samples all_samples() {
  Samples all;
  for (const Samples& some : {reduction_samples(), indexing_samples(), structure_samples(),
                              packing_samples(), head_samples()}) {
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

}  // namespace reprise
