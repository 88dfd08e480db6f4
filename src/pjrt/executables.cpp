#include "pjrt/executables.h"

#include <algorithm>

#include "pjrt/elements.h"
#include "pjrt/entry_points.h"
#include "pjrt/inspection.h"
#include "plan/costs.h"

// NOLINTBEGIN(readability-identifier-naming)
struct PJRT_LoadedExecutable {
  PJRT_Executable executable;
  bool is_deleted = false;
};

struct PJRT_SerializedExecutable {
  std::string bytes;
};
// NOLINTEND(readability-identifier-naming)

namespace reprise::pjrt {
namespace {

PJRT_Executable::Side side_of(const std::vector<bool>& on_host) {
  PJRT_Executable::Side side;
  for (const bool is_on_host : on_host) {
    give_text(memory_kind(is_on_host), side.memory_kinds.emplace_back(),
              side.memory_kind_sizes.emplace_back());
  }
  return side;
}

PJRT_LoadedExecutable* load(PJRT_Client& client, std::string_view bytes, std::string_view options) {
  const Assignment assignment = assignment_in_options(client, options);
  PJRT_Executable made{
      std::make_shared<SpreadProgram>(client, assignment, bytes, settings_in_options(options)),
      std::string(options), proto_of(assignment)};
  const LoadedProgram& first = made.program->first();
  for (const TensorType& type : first.result_types) {
    made.result_types.push_back(buffer_type(type.dtype));
    made.result_dims.insert(made.result_dims.end(), type.dims.begin(), type.dims.end());
    made.result_ranks.push_back(type.dims.size());
  }
  made.arguments = side_of(first.arguments_on_host);
  made.results = side_of(first.results_on_host);
  const Costs costs = costs_of(first.plan().thunks);
  made.costs = {named_float("flops", costs.flops), named_float("bytes accessed", costs.bytes)};
  remember(made.program);
  return new PJRT_LoadedExecutable{std::move(made)};
}

void execute(PJRT_LoadedExecutable_Execute_Args& call) {
  PJRT_LoadedExecutable& loaded = *call.executable;
  if (loaded.is_deleted) throw InputError("the executable has been deleted");
  const PJRT_ExecuteOptions& options = *call.options;
  if (options.num_send_ops + options.num_recv_ops > 0) {
    throw Unimplemented("Reprise does not serve JAX's send and recv callbacks");
  }
  loaded.executable.program->run(call);
}

std::string serialize(const PJRT_Executable& executable) {
  std::string program = executable.program->first().serialize();
  if (executable.program->assignment.devices == Dims{0}) return program;
  return with_options({executable.options, program});
}

void give_signature(const std::string& signature, PJRT_Program& program) {
  if (signature.empty()) throw Unimplemented("a program that Reprise has compiled is no HLO");
  give_text("mlir", program.format, program.format_size);
  if (program.code != nullptr) signature.copy(program.code, program.code_size);
  program.code_size = signature.size();
}

void report_memory(PJRT_Executable_GetCompiledMemoryStats_Args& call) {
  const LoadedProgram& program = call.executable->program->first();
  auto* const fields = reinterpret_cast<char*>(&call);
  std::fill(reinterpret_cast<char*>(&call.generated_code_size_in_bytes), fields + call.struct_size,
            0);
  const Plan& plan = program.plan();
  for (size_t i = 0; i < plan.arguments.size(); ++i) {
    (program.arguments_on_host[i] ? call.host_argument_size_in_bytes
                                  : call.argument_size_in_bytes) += plan.arguments[i].bytes();
  }
  for (size_t i = 0; i < plan.results.size(); ++i) {
    (program.results_on_host[i] ? call.host_output_size_in_bytes : call.output_size_in_bytes) +=
        plan.results[i].bytes();
  }
  call.host_alias_size_in_bytes = program.aliased_bytes(true);
  call.host_temp_size_in_bytes = plan.host_arena_bytes;
  call.generated_code_size_in_bytes = program.code_bytes();
  call.alias_size_in_bytes = program.aliased_bytes(false);
  call.temp_size_in_bytes = plan.arena_bytes;
  call.peak_memory_in_bytes = call.argument_size_in_bytes + call.output_size_in_bytes +
                              call.temp_size_in_bytes - call.alias_size_in_bytes;
}

void define_description(PJRT_Api& api) {
  define(api.PJRT_Executable_Destroy, [](auto& call) { delete call.executable; });
  define(api.PJRT_Executable_Name,
         [](auto& call) { give_text("main", call.executable_name, call.executable_name_size); });
  define(api.PJRT_Executable_NumReplicas, [](auto& call) {
    call.num_replicas = call.executable->program->assignment.grid.replicas;
  });
  define(api.PJRT_Executable_NumPartitions, [](auto& call) {
    call.num_partitions = call.executable->program->assignment.grid.partitions;
  });
  define(api.PJRT_Executable_OptimizedProgram,
         [](auto& call) { give_signature(call.executable->program->signature, *call.program); });
  define(api.PJRT_Executable_SizeOfGeneratedCodeInBytes,
         [](auto& call) { call.size_in_bytes = call.executable->program->first().code_bytes(); });
  define(api.PJRT_Executable_NumOutputs,
         [](auto& call) { call.num_outputs = call.executable->result_types.size(); });
  define(api.PJRT_Executable_OutputElementTypes, [](auto& call) {
    call.output_types = call.executable->result_types.data();
    call.num_output_types = call.executable->result_types.size();
  });
  define(api.PJRT_Executable_OutputDimensions, [](auto& call) {
    call.num_outputs = call.executable->result_ranks.size();
    call.dims = call.executable->result_dims.data();
    call.dim_sizes = call.executable->result_ranks.data();
  });
  define(api.PJRT_Executable_OutputMemoryKinds, [](auto& call) {
    call.num_outputs = call.executable->result_types.size();
    call.memory_kinds = call.executable->results.memory_kinds.data();
    call.memory_kind_sizes = call.executable->results.memory_kind_sizes.data();
  });
  define(api.PJRT_Executable_ParameterMemoryKinds, [](auto& call) {
    call.num_parameters = call.executable->plan().arguments.size();
    call.memory_kinds = call.executable->arguments.memory_kinds.data();
    call.memory_kind_sizes = call.executable->arguments.memory_kind_sizes.data();
  });
  define(api.PJRT_Executable_GetCostAnalysis, [](auto& call) {
    call.properties = call.executable->costs.data();
    call.num_properties = call.executable->costs.size();
  });
  define(api.PJRT_Executable_Fingerprint, [](auto& call) {
    give_text(call.executable->program->fingerprint, call.executable_fingerprint,
              call.executable_fingerprint_size);
  });
  define(api.PJRT_Executable_GetCompiledMemoryStats, [](auto& call) { report_memory(call); });
  define(api.PJRT_Executable_GetCompileOptions, [](auto& call) {
    give_text(call.executable->options, call.serialized_bytes, call.serialized_bytes_size);
    call.serialized_compile_options = nullptr;
    call.serialized_compile_options_deleter = [](PJRT_SerializedCompileOptions*) {};
  });
  define(api.PJRT_Executable_Serialize, [](auto& call) {
    call.serialized_executable = new PJRT_SerializedExecutable{serialize(*call.executable)};
    call.serialized_executable_deleter = [](PJRT_SerializedExecutable* saved) { delete saved; };
    give_text(call.serialized_executable->bytes, call.serialized_bytes, call.serialized_bytes_size);
  });
}

}  // namespace

void define_executables(PJRT_Api& api) {
  define(api.PJRT_Client_Compile, [](auto& call) {
    const PJRT_Program& program = *call.program;
    if (std::string_view(program.format, program.format_size) != "mlir") {
      throw Unimplemented("Reprise compiles StableHLO, not serialised HLO");
    }
    call.executable = load(*call.client, {program.code, program.code_size},
                           {call.compile_options, call.compile_options_size});
  });
  define(api.PJRT_Executable_DeserializeAndLoad, [](auto& call) {
    const SerializedParts saved =
        split_serialized({call.serialized_executable, call.serialized_executable_size});
    const std::string_view options(call.overridden_serialized_compile_options,
                                   call.overridden_serialized_compile_options_size);
    call.loaded_executable =
        load(*call.client, saved.program, options.empty() ? saved.options : options);
  });
  define(api.PJRT_LoadedExecutable_Execute, [](auto& call) { execute(call); });
  define(api.PJRT_LoadedExecutable_Destroy, [](auto& call) { delete call.executable; });
  define(api.PJRT_LoadedExecutable_Delete, [](auto& call) { call.executable->is_deleted = true; });
  define(api.PJRT_LoadedExecutable_IsDeleted,
         [](auto& call) { call.is_deleted = call.executable->is_deleted; });
  define(api.PJRT_LoadedExecutable_GetExecutable, [](auto& call) {
    call.executable = new PJRT_Executable(call.loaded_executable->executable);
  });
  define(api.PJRT_LoadedExecutable_AddressableDevices, [](auto& call) {
    call.addressable_devices = call.executable->executable.program->devices.data();
    call.num_addressable_devices = call.executable->executable.program->devices.size();
  });
  define(api.PJRT_LoadedExecutable_AddressableDeviceLogicalIds, [](auto& call) {
    std::vector<PJRT_LogicalDeviceIds>& ids = call.executable->executable.program->logical_ids;
    call.addressable_device_logical_ids = ids.data();
    call.num_addressable_device_logical_ids = ids.size();
  });
  define(api.PJRT_LoadedExecutable_GetDeviceAssignment, [](auto& call) {
    give_text(call.executable->executable.assignment, call.serialized_bytes,
              call.serialized_bytes_size);
    call.serialized_device_assignment = nullptr;
    call.serialized_device_assignment_deleter = [](PJRT_DeviceAssignmentSerialized*) {};
  });
  define_description(api);
}

}  // namespace reprise::pjrt
