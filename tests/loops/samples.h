#pragma once

#include <functional>
#include <string>
#include <vector>

#include "machine/target.h"
#include "support/loop_writer.h"

namespace reprise {

// An H100's limits, without libraries.
class HopperTarget : public Target {
 public:
  Machine machine() const override { return card; }
  bool accepts(const LibraryProblem&) override { return false; }
  std::vector<std::optional<LibraryChoice>> choose_algorithms(
      const std::vector<LibraryProblem>& problems) override {
    return std::vector<std::optional<LibraryChoice>>(problems.size());
  }

  Machine card{132, 227 << 10, 8, true, true};
};

// Loops of the kinds that people write, in integers.
TestProgram ensemble(const Dims& lanes, int64_t turns);
TestProgram collatz_steps(int64_t lanes);
TestProgram recurrent_network(int64_t batch, int64_t width, int64_t turns);
TestProgram gradient_of_recurrence(int64_t batch, int64_t width, int64_t turns);
// As Sinkhorn's iteration: reductions down a matrix's columns and along its rows, in turn. Now and
// then a turn measures its error, from the points that the matrix is made of.
TestProgram alternating_reductions(int64_t rows, int64_t columns, int64_t turns);
TestProgram stencil(int64_t side, int64_t turns);
TestProgram periodic_stencil(int64_t side, int64_t turns);
TestProgram relaxation_until_settled(int64_t side);
TestProgram resampling(int64_t particles, int64_t turns);
// Each turn sorts every row by a hash of its elements.
TestProgram shuffling(int64_t rows, int64_t length);
// Every lane's loop is endless if the argument is not zero.
TestProgram endless_unless_zero(int64_t lanes, bool coupled);

}  // namespace reprise
