#include "tune/planted_device.h"

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "device/devices.h"

namespace reprise::testing {

std::string planted_prelude() {
  return R"(
#ifdef RP_HOST
struct HostThread { unsigned block, thread; };
#define KERNEL(name, count, ...) \
  extern "C" void name(void* const* p, HostThread* self) { if (self->thread == 0) { __VA_ARGS__ } }
#else
template <int N> struct Pointers { void* p[N]; };
__device__ inline void wait_for_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
#define KERNEL(name, count, ...) \
  extern "C" __global__ void name(Pointers<count> pointers) { \
    wait_for_predecessors(); \
    void* const* p = pointers.p; \
    if (threadIdx.x == 0) { __VA_ARGS__ } \
  }
#endif
)";
}

Kernel planted_kernel(const std::string& body, int arguments) {
  const std::string name = strf("planted_{:x}", hash_bytes(body));
  return {name, strf("KERNEL({}, {}, {})\n", name, arguments, body)};
}

class PlantedDevice::Launcher final : public LoadedPlan {
 public:
  Launcher(PlantedDevice& device, Plant plant, DeviceMemory scratch,
           std::unique_ptr<LoadedPlan> plan)
      : device_(device),
        plant_(std::move(plant)),
        scratch_(std::move(scratch)),
        plan_(std::move(plan)) {}

  void launch(const Bindings& bindings) override {
    ++device_.launches;
    device_.last_launched_ = plant_.name;
    device_.last_us_ = plant_.time_us;
    // A real fault would end the whole process.
    if (plant_.kills_device && device_.kind() == "host") throw DeviceLost("illegal address");
    Bindings extended = bindings;
    if (bindings.constants.empty()) extended.constants = {scratch_.get()};
    plan_->launch(extended);
  }

  // The tuner uses none of these.
  std::unique_ptr<Recording> record(const Bindings&) override { throw InternalError("record"); }
  void issue(Queue&, const Bindings&, HostWork&) override { throw InternalError("issue"); }
  std::vector<Span> trace(Queue&, const Bindings&, HostWork&, bool) override {
    throw InternalError("trace");
  }
  std::vector<Binary> binaries() const override { throw InternalError("binaries"); }

 private:
  PlantedDevice& device_;
  Plant plant_;
  // The real library's.
  DeviceMemory scratch_;
  std::unique_ptr<LoadedPlan> plan_;
};

DeviceMemory PlantedDevice::allocate(int64_t bytes) {
  if (bytes > largest_allocation) throw RunError("out of memory");
  return real_.allocate(bytes);
}

std::unique_ptr<LoadedPlan> PlantedDevice::load_plant(const Plan& plan, CallThunk call) {
  Plant plant = plant_named(call.algorithm);
  plant.time_us *= static_cast<double>(plan.thunks.size());
  auto& problem = std::get<LibraryProblem>(call.callee);
  if (call.convolution() != nullptr && plant.twist)
    plant.twist(std::get<ConvolutionProblem>(problem));
  const KernelThunk afterwards{0, {call.operands[0], call.results[0], call.scratch}};
  const LibraryChoice choice = real_.choose_algorithms({problem}).at(0).value();
  call.algorithm = choice.algorithm;
  call.scratch = {Space::kConstant, 0, 0, choice.scratch_bytes};

  const bool on_host = kind() == "host";
  std::string body = "float* lhs = (float*)p[0], *out = (float*)p[1]; char* scratch = (char*)p[2];";
  body += plant.afterwards;
  if (plant.kills_device && !on_host) body += "*(volatile int*)8 = 1;";
  if (plant.fails_to_launch && on_host) body += "no_such_function();";
  Plan planted = plan;
  planted.prelude = planted_prelude();
  planted.kernels = {planted_kernel(body, 3)};
  if (plant.fails_to_launch) planted.kernels[0].shared_bytes = 1 << 20;
  planted.thunks = {{call}, {.work = afterwards, .after = {0}}};
  return std::make_unique<Launcher>(*this, plant, real_.allocate(choice.scratch_bytes),
                                    real_.load(std::make_shared<Plan>(planted)));
}

std::unique_ptr<LoadedPlan> PlantedDevice::load(std::shared_ptr<const Plan> plan) {
  if (plan->thunks.empty()) return real_.load(plan);
  const auto& work = plan->thunks[0].work;
  if (const auto* call = std::get_if<CallThunk>(&work)) return load_plant(*plan, *call);
  const std::string& name = plan->kernels.at(0).name;
  if (!kernel_us.contains(name)) return real_.load(plan);
  const Plant plant{name, kernel_us[name] * static_cast<double>(plan->thunks.size())};
  return std::make_unique<Launcher>(*this, plant, nullptr, real_.load(plan));
}

double PlantedDevice::seconds_for(const std::function<void()>& queue_work) {
  real_.seconds_for(queue_work);
  ++timings[last_launched_];
  return 1e-6 * last_us_;
}

std::vector<Algorithm> PlantedDevice::algorithms(const LibraryProblem& /*problem*/) {
  ++listings;
  std::vector<Algorithm> list;
  list.reserve(plants_.size());
  for (const Plant& plant : plants_) list.push_back({plant.name, plant.deterministic});
  return list;
}

int64_t PlantedDevice::prepare(const LibraryProblem& /*problem*/, const std::string& algorithm) {
  return plant_named(algorithm).scratch_bytes;
}

const Plant& PlantedDevice::plant_named(const std::string& name) const {
  const auto found = std::ranges::find(plants_, name, &Plant::name);
  if (found == plants_.end()) throw RunError("no algorithm " + name);
  return *found;
}

ConvolutionProblem same_convolution(DType dtype, int64_t batch, int64_t side, int64_t channels) {
  return {.dtype = dtype,
          .batch = batch,
          .in_channels = channels,
          .out_channels = channels,
          .image = {side, side},
          .window = {3, 3},
          .output = {side, side},
          .strides = {1, 1},
          .dilations = {1, 1},
          .padding_low = {1, 1},
          .padding_high = {1, 1}};
}

void TunerTest::SetUp() {
  if (GetParam() == "host") {
    real = open_host_device({.shuffle_seed = 1});
    return;
  }
  if (describe_cuda_devices().empty()) GTEST_SKIP() << "needs a GPU";
  real = open_cuda_device();
}

tune::ProblemResult TunerTest::tune(Device& device, const LibraryProblem& problem) {
  tune::Tuner tuner(device, options);
  EXPECT_TRUE(tuner.accepts(problem));
  const std::optional<LibraryChoice> choice = tuner.choose_algorithms({problem}).at(0);
  const tune::ProblemResult& result = tuner.report().problems.at(0);
  EXPECT_EQ(choice ? choice->algorithm : "none", winner(result));
  EXPECT_EQ(tuner.accepts(problem), choice.has_value());
  if (choice) {
    EXPECT_EQ(choice->scratch_bytes, device.prepare(problem, choice->algorithm));
  }
  return result;
}

tune::ProblemResult TunerTest::tune(std::vector<Plant> plants, const LibraryProblem& problem) {
  PlantedDevice device(*real, std::move(plants));
  return tune(device, problem);
}

std::string winner(const tune::ProblemResult& result) {
  return result.chosen ? result.candidates.at(*result.chosen).name : "none";
}

std::vector<std::string> outcomes(const tune::ProblemResult& result) {
  std::vector<std::string> list;
  for (const tune::CandidateResult& one : result.candidates) {
    EXPECT_FALSE(one.failure && one.time_us);
    const char* success = one.time_us ? "timed" : "not run";
    list.emplace_back(one.failure ? tune::failure_name(*one.failure) : success);
  }
  return list;
}

}  // namespace reprise::testing
