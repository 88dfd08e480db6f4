#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api/saved_file.h"
#include "compiler/compiler.h"
#include "device/device.h"
#include "formats/arrays/arguments.h"
#include "ir/module.h"
#include "tune/options.h"

namespace reprise::api {

// A source for several devices becomes the program of one of them, on its shards. One that has
// neither a shard_map nor a collective can also run whole on one device.
enum class Spread : uint8_t { kIfItMust, kAsStated };

using Types = std::vector<TensorType>;
// Is told why a saved file is compiled again.
using Notice = std::function<void(const std::string&)>;

// A program as a user hands it over: a source in any format, or a .reprise file. Several threads
// may call its const functions at once.
class Program {
 public:
  static Program open(const std::string& path);
  // `name` is for messages.
  Program(const formats::SharedBytes& file, const std::string& name,
          Spread spread = Spread::kIfItMust);

  const std::string& name() const { return name_; }
  // The arguments that a call gives. Their types may have dynamic dimensions.
  std::vector<formats::Parameter> parameters() const;
  // Their places among the source's arguments.
  std::vector<int64_t> places() const;
  // Whether some have. It then has symbols().
  bool is_symbolic() const { return is_symbolic_; }
  const std::optional<SymbolicSignature>& symbols() const { return file_.symbols; }
  // The types of the parameters that it is to be compiled for, the smallest first. A symbolic
  // source has none at first.
  const std::vector<Types>& shapes() const { return file_.shapes; }
  // The largest of them. Throws an InputError if there is none.
  const Types& argument_types() const;
  // Throws an InputError unless they are static, and fit the parameters.
  void check_arguments(const Types& types) const;
  // "b = 8"
  std::string describe(const Types& types) const;

  // For each parameter, nothing, or the constant that takes its place.
  void add_weights(const std::vector<std::optional<Array>>& weights);
  // These two replace its shapes: by one, or by those of a text such as "b=1,8,64".
  void set_argument_types(const Types& types);
  void set_shapes(const std::string& choices);
  // See api::name_dimensions().
  void name_dimensions(const std::vector<std::string>& names);
  // Some exports take their dimensions as leading arguments. Moves those to the weights.
  void bind_dimensions(std::vector<Array>& arguments);
  // Neither can be undone, so a saved file keeps what it was compiled with.
  void keep_constants_unfolded();
  void make_deterministic();
  bool is_deterministic() const { return file_.recipe.deterministic; }

  // Equal for a source and for each file that was saved of it.
  std::string source_digest() const;

  // With static shapes, and with its weights as constants.
  Module module(const Types& types) const;
  Module module() const { return module(argument_types()); }
  // For a plan of module(types), which must not have thrown.
  std::vector<Padding> paddings(const Types& types) const;
  // Whether it came from a .reprise file.
  bool is_saved() const { return is_saved_; }

  // The plan that was saved for just these types if that suits the device, or else a new one.
  Plan plan_for(const Types& types, Device& device, const tune::TuneOptions& tuning,
                const Notice& notice) const;
  // The smallest saved plan that suits the device and serves such a call, padded or not.
  std::optional<Plan> saved_plan_serving(const Types& types, Device& device) const;
  // For module(), or one that is derived from it.
  Plan compile(const Module& module, Target& target, const compiler::PassObserver& after_pass = {},
               bool is_for_jax = false) const;
  // For the plan of each of its shapes, with their binaries.
  void save(const std::string& path, Device& device, std::vector<Plan> plans) const;
  std::string saved_bytes(Device& device, std::vector<Plan> plans) const;

 private:
  struct ParsedSource {
    std::mutex mutex;
    std::optional<Module> module;
  };

  // Of the source's entry function.
  struct SourceArguments {
    Types types;
    // The weights that come before all parameters.
    std::vector<Array> leading;
  };

  // Parsed when it is first needed. Unless the program is symbolic, module() takes it away.
  const Module& source() const;
  SymbolicSignature& symbols_to_change();
  // After the parameters have changed.
  void note_parameters();
  SourceArguments with_weights(const Types& types) const;
  // Why no saved plan can be used, if none can.
  std::optional<std::string> file_mismatch(Device& device) const;
  std::string shape_mismatch(const Types& types) const;

  std::string name_;
  Spread spread_;
  bool is_saved_ = false;
  bool is_symbolic_ = false;
  SavedFile file_;
  // Why the saved plans are for another recipe than this one.
  std::optional<std::string> outdated_;
  std::unique_ptr<ParsedSource> parsed_ = std::make_unique<ParsedSource>();
};

}  // namespace reprise::api
