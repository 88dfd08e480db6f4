#pragma once

#include <string>
#include <vector>

#include "device/cuda/libraries/cudnn_frontend_parts.h"
#include "plan/library_problem.h"

namespace reprise::cuda {

// One of cuDNN's engines, with its knobs set.
struct Engine {
  fe::ManagedOpaqueDescriptor configuration;
  // Its number and knobs, such as "engine=28,tile=3,stages=2".
  std::string name;
  bool deterministic = true;
  bool compiled_at_run_time = false;
};

// What a heuristic suggests for the problem's graph, less the engines that are not accurate enough.
// Throws a RunError or the frontend's exceptions.
std::vector<Engine> accurate_engines(const ConvolutionProblem& problem,
                                     fe::OperationGraph_v8& graph,
                                     cudnnBackendHeurMode_t heuristic);

}  // namespace reprise::cuda
