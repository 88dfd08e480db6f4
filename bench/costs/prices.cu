// Measures the fixed prices of src/machine/prices.h, and prints them as rows for fit.py.
// nvcc -std=c++20 -arch=native prices.cu -lcublasLt

#include <cooperative_groups.h>
#include <cublasLt.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

#define CHECK(call)                                                            \
  if (const int status = static_cast<int>(call)) {                             \
    std::fprintf(stderr, "line %d failed with status %d\n", __LINE__, status); \
    std::exit(1);                                                              \
  }

namespace {

// Each price is that of one among so many in a row.
constexpr int kRepeats = 500;
constexpr int kBlocks = 32;
constexpr int kThreads = 256;

cudaStream_t stream;
float* data;

__global__ void bump(float* x) {
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  x[blockIdx.x * blockDim.x + threadIdx.x] += 1;
}

__global__ void count_turn(int* turns, cudaGraphConditionalHandle goes_on) {
  *turns = (*turns + 1) % kRepeats;
  cudaGraphSetConditional(goes_on, *turns > 0);
}

// Between barriers, each thread changes what another changed last.
template <typename Group>
__device__ void pass_around(const Group& group, volatile float* x) {
  for (int i = 0; i < kRepeats; ++i) {
    const int at = (group.thread_rank() + i * (kThreads + 32)) % group.num_threads();
    x[at] = x[at] + 1;
    group.sync();
  }
}

__global__ void in_block(float* /*x*/) {
  __shared__ float x[kThreads];
  pass_around(cooperative_groups::this_thread_block(), x);
}
__global__ void in_cluster(float* x) { pass_around(cooperative_groups::this_cluster(), x); }
__global__ void in_grid(float* x) { pass_around(cooperative_groups::this_grid(), x); }

void launch(void (*kernel)(float*), int blocks, cudaLaunchAttribute attribute = {}) {
  const cudaLaunchConfig_t configuration{dim3(blocks), dim3(kThreads), 0, stream, &attribute, 1};
  CHECK(cudaLaunchKernelEx(&configuration, kernel, data));
}

double median_us(const std::function<void()>& work) {
  std::vector<double> times(21);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    CHECK(cudaStreamSynchronize(stream));
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void repeat(const std::function<void()>& work) {
  for (int i = 0; i < kRepeats; ++i) work();
}

cudaGraph_t capture(const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  repeat(work);
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaGraphInstantiate(&executable, graph));
  return executable;
}

double replay_us(cudaGraph_t graph) {
  cudaGraphExec_t executable = instantiate(graph);
  return median_us([&] { CHECK(cudaGraphLaunch(executable, stream)); });
}

double patch_us(cudaGraph_t graph) {
  cudaGraphExec_t executable = instantiate(graph);
  std::vector<cudaGraphNode_t> nodes(kRepeats);
  size_t count = nodes.size();
  CHECK(cudaGraphGetNodes(graph, nodes.data(), &count));
  float* moved = data;
  void* arguments[] = {&moved};
  const cudaKernelNodeParams parameters{reinterpret_cast<void*>(bump), kBlocks, kThreads, 0,
                                        arguments};
  const double with_replay = median_us([&] {
    moved += kBlocks * kThreads;
    for (cudaGraphNode_t node : nodes)
      CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &parameters));
    CHECK(cudaGraphLaunch(executable, stream));
  });
  return with_replay - replay_us(graph);
}

cudaGraph_t empty_loop() {
  cudaGraph_t graph = nullptr;
  CHECK(cudaGraphCreate(&graph, 0));
  cudaGraphNodeParams loop{cudaGraphNodeTypeConditional};
  CHECK(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1,
                                         cudaGraphCondAssignDefault));
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  cudaGraphNode_t node = nullptr;
  CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
  CHECK(cudaMemsetAsync(data, 0, sizeof(int), stream));
  CHECK(cudaStreamBeginCaptureToGraph(stream, loop.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                      cudaStreamCaptureModeThreadLocal));
  count_turn<<<1, 1, 0, stream>>>(reinterpret_cast<int*>(data), loop.conditional.handle);
  CHECK(cudaStreamEndCapture(stream, nullptr));
  return graph;
}

// 128 x 768 x 768, in bf16.
cudaGraph_t small_matmuls() {
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t square = nullptr;
  cublasLtMatrixLayout_t thin = nullptr;
  CHECK(cublasLtCreate(&handle));
  CHECK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  CHECK(cublasLtMatrixLayoutCreate(&square, CUDA_R_16BF, 768, 768, 768));
  CHECK(cublasLtMatrixLayoutCreate(&thin, CUDA_R_16BF, 768, 128, 768));
  const float one = 1;
  const float zero = 0;
  const auto part = [](int number) { return data + (number << 20); };
  const auto multiply = [&] {
    CHECK(cublasLtMatmul(handle, operation, &one, part(0), square, part(1), thin, &zero, part(2),
                         thin, part(2), thin, nullptr, part(4), 32 << 20, stream));
  };
  multiply();
  return capture(multiply);
}

}  // namespace

int main() {
  cudaDeviceProp card{};
  CHECK(cudaGetDeviceProperties(&card, 0));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaMalloc(&data, 64 << 20));
  CHECK(cudaMemsetAsync(data, 0x3c, 64 << 20, stream));
  const auto plain = [] { launch(bump, kBlocks); };
  const auto dependent = [] {
    launch(bump, kBlocks,
           {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
            .val = {.programmaticStreamSerializationAllowed = 1}});
  };
  const double one_launch = median_us(plain);
  const auto barriers_us = [&](auto kernel, int blocks, cudaLaunchAttribute attribute) {
    return median_us([&] { launch(kernel, blocks, attribute); }) - one_launch;
  };
  const auto print = [](const char* name, double total) {
    std::printf("%s\t%.3g\n", name, total / kRepeats);
  };

  std::printf("# %s\nprice\tmicroseconds\n", card.name);
  print("launch_on_stream", median_us([&] { repeat(plain); }));
  print("kernel", replay_us(capture(plain)));
  print("dependent_kernel", replay_us(capture(dependent)));
  print("library_call", replay_us(small_matmuls()));
  print("conditional_node", replay_us(empty_loop()));
  print("build_node", median_us([&] { instantiate(capture(plain)); }));
  print("patch_node", patch_us(capture(plain)));
  print("block_barrier", barriers_us(in_block, 1, {}));
  print("cluster_barrier",
        barriers_us(in_cluster, 8,
                    {.id = cudaLaunchAttributeClusterDimension, .val = {.clusterDim = {8, 1, 1}}}));
  print("grid_barrier",
        barriers_us(in_grid, card.multiProcessorCount,
                    {.id = cudaLaunchAttributeCooperative, .val = {.cooperative = 1}}));
}
