#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/error.h"
#include "device/cuda/driver.h"

namespace reprise::cuda {

// Another thread's call, such as cudaDeviceSynchronize, broke a capture. Its graph is of no use.
class CaptureDisturbed : public RunError {
 public:
  using RunError::RunError;
};

// Does `capture` again, a few times, if it is disturbed.
void retry_if_disturbed(const std::function<void()>& capture);

// Adds what `issue` puts on the stream to the graph, behind `after`, without running it.
// Returns the nodes that later work must wait for. Only for a capture that nothing can break: the
// driver then frees the graph, even the body of a conditional node, and leaves its owner dangling.
std::vector<CUgraphNode> capture_into(CUgraph graph, const std::vector<CUgraphNode>& after,
                                      CUstream stream, const std::function<void()>& issue);

// Captures `issue` into a graph of its own.
Graph capture_alone(CUstream stream, const std::function<void()>& issue);
// Throws a RunError unless the graph could be the body of a conditional node.
void require_fit_for_a_body(CUgraph graph);

Graph empty_graph();
// What `populate` makes of an empty graph. Throws a RunError unless that is a single kernel.
Graph graph_of_one_kernel(const std::function<void(CUgraph)>& populate);

// The nodes that a capture has made between those two sets.
std::vector<CUgraphNode> nodes_between(const std::vector<CUgraphNode>& after,
                                       std::vector<CUgraphNode> last);
// A captured node belongs to the context of its stream. This makes it run in another.
void move_to_context(CUgraphNode node, CUcontext context);

// The driver rejects stray bytes, even in the unused part of the union.
CUgraphNodeParams blank_parameters(CUgraphNodeType type);
// For a fill or a copy like this one, in another context. Throws a RunError for any other node.
CUgraphNodeParams transfer_parameters(CUgraphNode node, CUcontext context);
// The body of a conditional node may not copy from the host's ordinary memory. Some versions of
// cuDNN do so to repeat a sequence's length, which never changes. This gives the same as a fill.
std::optional<CUgraphNodeParams> as_fill(const CUgraphNodeParams& copy);
std::vector<CUgraphNode> nodes_of(CUgraph graph);
// Each after those that it waits for.
std::vector<CUgraphNode> nodes_in_order(CUgraph graph);
CUgraphNodeType node_type(CUgraphNode node);

}  // namespace reprise::cuda
