#include "cli/job.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "cli/random_arrays.h"
#include "cli/summary.h"
#include "cli/tuning_display.h"
#include "device/devices.h"
#include "machine/modelled_target.h"
#include "tune/tuner.h"

namespace reprise::cli {
namespace {

formats::Arguments gather(const std::vector<std::string>& paths,
                          const std::vector<formats::Parameter>& parameters) {
  formats::Arguments arguments = formats::gather_arguments(paths, parameters);
  for (const std::string& notice : arguments.notices) notify(notice);
  return arguments;
}

std::unique_ptr<Device> open_device(const Request& request) {
  const auto open_host = [&] { return open_host_device({.memory_limit = request.memory_limit}); };
  if (request.device == "host") return open_host();
  try {
    return open_cuda_device({.memory_limit = request.memory_limit});
  } catch (const RunError& error) {
    if (request.device == "cuda") throw;
    notify(strf("using the host device: {}", error.what()));
    return open_host();
  }
}

}  // namespace

void notify(const std::string& notice) { std::fprintf(stderr, "reprise: %s\n", notice.c_str()); }

Job::Job(const Request& request, Inputs inputs)
    : request_(request), program_(api::Program::open(request.program)) {
  if (request.no_fold) program_.keep_constants_unfolded();
  if (request.tuning.deterministic) program_.make_deterministic();
  if (!request.dimension_names.empty()) program_.name_dimensions(request.dimension_names);
  if (!request.weights.empty()) add_weights();
  if (!request.shapes.empty()) program_.set_shapes(join(request.shapes, " "));
  const int64_t arity = std::ssize(program_.parameters());
  if (!request.inputs.empty()) {
    arguments_ = read_inputs();
    program_.bind_dimensions(arguments_);
    std::vector<TensorType> types;
    for (const Array& argument : arguments_) types.push_back(argument.type());
    program_.set_argument_types(types);
  } else if (inputs == Inputs::kOrRandom) {
    arguments_ = random_arrays(program_.argument_types(), request.seed);
  } else if (inputs == Inputs::kRequired && arity > 0) {
    throw InputError(strf("{} takes {}: pass --inputs FILE, an .npz whose arrays start at arg0",
                          request.program, counted(arity, "argument")));
  }
}

void Job::add_weights() {
  std::vector<formats::Parameter> parameters = program_.parameters();
  for (formats::Parameter& parameter : parameters) parameter.optional = true;
  const formats::Arguments found = gather(request_.weights, parameters);
  std::vector<std::optional<Array>> weights(parameters.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    if (found.given[i]) weights[i] = found.arrays[i];
  }
  program_.add_weights(weights);
}

// Once there are weights, argN counts the arguments that are left. A file that counts as the source
// does is taken too: unless the two ways agree, its keys cannot fit the first.
std::vector<Array> Job::read_inputs() const {
  const std::vector<formats::Parameter> parameters = program_.parameters();
  try {
    return gather(request_.inputs, parameters).arrays;
  } catch (const InputError&) {
    const std::vector<int64_t> places = program_.places();
    if (places == iota_dims(std::ssize(places))) throw;
    const std::exception_ptr first_error = std::current_exception();
    // No array has the type that stands in for a weight's.
    std::vector<formats::Parameter> of_source(places.back() + 1, {{DType::kToken, {}}, "", true});
    for (size_t i = 0; i < places.size(); ++i) of_source[places[i]] = parameters[i];
    try {
      const formats::Arguments found = gather(request_.inputs, of_source);
      std::vector<Array> arguments;
      arguments.reserve(places.size());
      for (const int64_t place : places) arguments.push_back(found.arrays[place]);
      return arguments;
    } catch (const InputError&) {
      std::rethrow_exception(first_error);
    }
  }
}

Device& Job::device() {
  if (!device_) device_ = open_device(request_);
  return *device_;
}

tune::TuneOptions Job::tuning(bool by_default) const {
  tune::TuneOptions options = request_.tuning;
  options.enabled = request_.tune.empty() ? by_default : request_.tune == "on";
  options.deterministic = program_.is_deterministic();
  options.progress = terminal_progress();
  return options;
}

Plan Job::plan() {
  const api::Types& types = program_.argument_types();
  if (program_.is_symbolic() && request_.shapes.empty()) {
    if (std::optional<Plan> saved = program_.saved_plan_serving(types, device())) return *saved;
  }
  return plan_for(types);
}

Plan Job::plan_for(const api::Types& shape) {
  return program_.plan_for(shape, device(), tuning(device().kind() == "cuda"),
                           [&](const std::string& notice) {
                             if (std::exchange(last_notice_, notice) != notice) notify(notice);
                           });
}

Plan Job::plan_of(const Module& module, const compiler::PassObserver& after_pass) {
  if (!request_.target.empty()) {
    ModelledTarget target(gpu_model(request_.target));
    return program_.compile(module, target, after_pass);
  }
  tune::Tuner tuner(device(), tuning(device().kind() == "cuda"));
  return program_.compile(module, tuner, after_pass);
}

std::string Job::target_name() {
  if (request_.target.empty()) return device().description();
  return strf("{}, untuned", gpu_model(request_.target).name);
}

Executable Job::load(Plan plan) {
  return {device(), std::move(plan), {.name = request_.program, .mode = request_.mode}};
}

void check_output_path(const std::optional<std::string>& given) {
  if (!given) return;
  const std::filesystem::path path = *given;
  const auto refuse = [&](int code) {
    throw InputError(strf("cannot write '{}': {}", path.string(), std::strerror(code)));
  };
  std::error_code ignored;
  if (path.empty()) refuse(ENOENT);
  if (std::filesystem::is_directory(path, ignored)) refuse(EISDIR);
  if (access(path.c_str(), W_OK) != 0 && errno != ENOENT) refuse(errno);
  if (std::filesystem::exists(path, ignored) && !std::filesystem::is_regular_file(path, ignored)) {
    return;
  }
  if (access((path.parent_path() / ".").c_str(), W_OK | X_OK) != 0) refuse(errno);
}

}  // namespace reprise::cli
