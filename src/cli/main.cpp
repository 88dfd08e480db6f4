#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <vector>

#include "base/error.h"
#include "cli/commands.h"
#include "machine/gpu_models.h"

namespace reprise::cli {
namespace {

using Command = ExitStatus (*)(const Request&);

ExitStatus report(const std::string& message, ExitStatus status) {
  std::fprintf(stderr, "%s\n", message.c_str());
  return status;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "reprise " REPRISE_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer(
        "`reprise COMMAND --help` lists a command's options.\n"
        "Exit status: 0 done, 1 the run or a check failed, 2 the input or the call was wrong.");

    CLI::App* run = add_command("run", "Run a program once", run_command);
    add_program(run, {"cuda", "host", "reference"});
    add_inputs(run, "Arguments, from .npy, .npz or .safetensors files");
    add_output(run, "Save result0, result1, ... as an .npz instead of printing a summary");
    add_mode(run);
    add_feeds(run);
    const auto set_timeout = [this](double seconds) {
      if (!(seconds > 0)) throw CLI::ValidationError("--timeout", "must be more than 0");
      request_.timeout = seconds;
    };
    run->add_option_function<double>("--timeout", set_timeout, "Cancel a run that takes longer")
        ->type_name("SECONDS");

    CLI::App* compile = add_command(
        "compile", "Save a program, compiled and tuned, as a .reprise file", compile_command);
    add_program(compile, {"cuda", "host"});
    add_path(compile, "-o,--output", request_.output, "Where to save it")->required();
    add_paths(compile, "--weights", request_.weights, "Arguments that become constants");
    add_shapes(compile,
               add_inputs(compile, "The other arguments, if the program needs their shapes"));

    CLI::App* bench = add_command("bench", "Time compiling and running a program", bench_command);
    add_program(bench, {"cuda", "host", "reference"});
    add_optional_inputs(bench);
    add_output(bench, "Save the results of the last timed run as an .npz");
    add_mode(bench);
    bench->add_flag("--json", request_.json, "Print the figures as one JSON object");

    CLI::App* profile =
        add_command("profile", "Show where the time of a run goes", profile_command);
    add_program(profile, {"cuda", "host"});
    add_optional_inputs(profile);
    add_mode(profile);
    add_feeds(profile);
    add_path(profile, "--trace", request_.trace, "Save a trace that Perfetto opens");

    CLI::App* verify =
        add_command("verify", "Compare a device with the interpreter, and find where they part",
                    verify_command);
    add_program(verify, {"cuda", "host"});
    add_optional_inputs(verify);
    add_mode(verify);

    CLI::App* explain =
        add_command("explain", "Show a program's thunks, fusions and memory", explain_command);
    add_program(explain, {"cuda", "host"});
    add_shapes(explain, add_inputs(explain, "Arguments, if the program needs their shapes"));
    CLI::Option* source =
        explain->add_flag("--source", request_.source, "Print the kernels' source too");
    std::vector<std::string> models;
    for (const GpuModel& model : gpu_models()) models.emplace_back(model.key);
    explain->add_option("--target", request_.target, "Plan for this GPU, which need not be here")
        ->type_name("GPU")
        ->check(CLI::IsMember(models))
        ->excludes("--device");
    CLI::Option* dump =
        explain->add_option("--dump-after", request_.dump_after, "Print the IR after it, or `all`")
            ->type_name("PASS")
            ->allow_extra_args(false);
    CLI::Option* time =
        explain->add_flag("--time-passes", request_.time_passes, "Print each pass's time too");
    explain->add_flag("--json", request_.json, "Print the thunks as one JSON object")
        ->excludes(source, dump, time);

    CLI::App* tune = add_command(
        "tune", "Check and time every choice in a program, and list the candidates", tune_command);
    add_program(tune, {"cuda", "host"});
    add_inputs(tune, "Arguments, if the program needs their shapes");
    tune->add_flag("--json", request_.json, "Print the candidates as one JSON object");

    add_command("devices", "List the devices", devices_command);
  }

  ExitStatus execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return kDone;
    } catch (const CLI::ParseError& error) {
      const std::string name = app_.get_subcommands().empty()
                                   ? "reprise"
                                   : "reprise " + app_.get_subcommands()[0]->get_name();
      return report(name + ": " + error.what() + "\nTry `" + name + " --help`.", kBadInput);
    }
    return command_ != nullptr ? command_(request_) : report(app_.help(), kBadInput);
  }

 private:
  CLI::App* add_command(const std::string& name, const std::string& help, Command command) {
    return app_.add_subcommand(name, help)->callback([this, command] { command_ = command; });
  }

  void add_program(CLI::App* command, const std::vector<std::string>& devices) {
    command->add_option("PROGRAM", request_.program, "A program, or a .reprise file")
        ->type_name("")
        ->required();
    command->add_option("--device", request_.device, "Default: cuda, or host without a GPU")
        ->type_name("DEVICE")
        ->check(CLI::IsMember(devices));
    command->add_flag("--no-fold", request_.no_fold, "Treat constants as unknown data");
    const auto set_limit = [this](int64_t bytes) { request_.memory_limit = bytes; };
    command
        ->add_option_function<int64_t>("--memory-limit", set_limit,
                                       "The most device memory to use, such as 4GiB")
        ->type_name("SIZE")
        ->transform(CLI::AsSizeValue(false).description(""))
        ->check(CLI::Range(int64_t{1}, INT64_MAX).description(""));
    add_tuning(command);
  }

  void add_tuning(CLI::App* command) {
    tune::TuneOptions& tuning = request_.tuning;
    command->add_option("--tune", request_.tune, "Default: on for cuda and for `tune`, else off")
        ->type_name("MODE")
        ->check(CLI::IsMember({"on", "off"}));
    command->add_flag("--deterministic", tuning.deterministic,
                      "The same choices and the same bits on every run");
    command
        ->add_option("--scratch-limit", tuning.scratch_limit,
                     "The most scratch for one call, such as 64MiB. Default: 1GiB")
        ->type_name("SIZE")
        ->transform(CLI::AsSizeValue(false).description(""))
        ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""));
    command
        ->add_option("--candidates", tuning.candidates, "How many to run per problem. Default: 5")
        ->type_name("N")
        ->check(CLI::Range(1, 1 << 20).description(""));
    const auto set_budget = [&tuning](double seconds) {
      if (!(seconds >= 0)) throw CLI::ValidationError("--tune-budget", "must be 0 or more");
      tuning.budget_seconds = seconds;
    };
    command
        ->add_option_function<double>("--tune-budget", set_budget,
                                      "After this long, take the first candidate that passes")
        ->type_name("SECONDS");
    command->add_option("--deny", tuning.deny, "Never use candidates of this name or shell pattern")
        ->type_name("NAME")
        ->allow_extra_args(false);
    command->add_flag_callback(
        "--no-redzones", [&tuning] { tuning.redzones = false; },
        "Do not look for writes outside a candidate's buffers");
  }

  void add_mode(CLI::App* command) {
    const auto set = [this](const std::string& name) {
      if (name != "auto") request_.mode = name == "graph" ? Mode::kGraph : Mode::kStreams;
    };
    command
        ->add_option_function<std::string>("--mode", set,
                                           "How a GPU is given the work. Default: auto")
        ->type_name("MODE")
        ->check(CLI::IsMember({"auto", "graph", "streams"}));
  }

  void add_feeds(CLI::App* command) {
    add_path(command, "--infeed", request_.infeed,
             "Entries for the infeed: an .npz with leaf0, leaf1, ..., a row for each");
    add_path(command, "--outfeed", request_.outfeed, "Save the outfeed's entries in the same way");
  }

  static CLI::Option* add_path(CLI::App* command, const std::string& name,
                               std::optional<std::string>& path, const std::string& help) {
    const auto set = [&path](const std::string& given) { path = given; };
    return command->add_option_function<std::string>(name, set, help)->type_name("FILE");
  }

  static CLI::Option* add_paths(CLI::App* command, const std::string& name,
                                std::vector<std::string>& paths, const std::string& help) {
    return command->add_option(name, paths, help)->type_name("FILE")->allow_extra_args(false);
  }

  CLI::Option* add_inputs(CLI::App* command, const std::string& help) {
    return add_paths(command, "--inputs", request_.inputs, help);
  }

  void add_shapes(CLI::App* command, CLI::Option* inputs) {
    command
        ->add_option("--shapes", request_.shapes, "Sizes of a symbolic dimension, such as b=1,8,64")
        ->type_name("NAME=SIZES")
        ->allow_extra_args(false)
        ->excludes(inputs);
    command
        ->add_option("--dimension", request_.dimension_names,
                     "The name of the next `?` among the arguments, such as b or 2*b")
        ->type_name("NAME")
        ->allow_extra_args(false);
  }

  void add_optional_inputs(CLI::App* command) {
    CLI::Option* inputs = add_inputs(command, "Arguments, as for `run`. Default: random ones");
    command->add_option("--seed", request_.seed, "Seed of the random arguments. Default: 0")
        ->type_name("N")
        ->excludes(inputs);
  }

  void add_output(CLI::App* command, const std::string& help) {
    add_path(command, "--output", request_.output, help);
  }

  CLI::App app_{"Compiles a StableHLO program once and replays it on an NVIDIA GPU.", "reprise"};
  Request request_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace reprise::cli

int main(int argc, char** argv) {
  using reprise::cli::report;
  try {
    return reprise::cli::CommandLine().execute(argc, argv);
  } catch (const reprise::InputError& error) {
    // Unadorned, so that editors find the file:line:column at its start.
    return report(error.what(), reprise::cli::kBadInput);
  } catch (const std::bad_alloc&) {
    std::fputs("reprise: out of host memory\n", stderr);
    return reprise::cli::kFailed;
  } catch (const std::exception& error) {
    return report(std::string("reprise: ") + error.what(), reprise::cli::kFailed);
  }
}
