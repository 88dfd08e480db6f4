// Continues the token ids on standard input with a model that chat.py has saved, in one run, and
// prints each token as the program's outfeed delivers it.
// Usage: chat FILE.reprise [MOST_NEW_TOKENS]

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <reprise/reprise.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

// As in chat.py.
constexpr int64_t kLongestToken = 128;

reprise::Tensor scalar(int32_t* number) { return {REPRISE_I32, 0, nullptr, number}; }

// Until the outfeed is closed.
void print_tokens(const reprise::Executable& model, const std::string& device) {
  using Clock = std::chrono::steady_clock;
  int32_t token = 0;
  int32_t length = 0;
  std::vector<char> letters(kLongestToken);
  const reprise::Tensors entry{
      scalar(&token), {REPRISE_U8, 1, &kLongestToken, letters.data()}, scalar(&length)};
  std::vector<Clock::time_point> arrivals;
  try {
    for (;;) {
      model.pop(entry);
      arrivals.push_back(Clock::now());
      std::cout.write(letters.data(), length).flush();
    }
  } catch (const reprise::Error& error) {
    if (error.code() != REPRISE_CLOSED) throw;
  }
  std::cout << std::endl;
  if (arrivals.size() < 2) return;
  const std::chrono::duration<double> time = arrivals.back() - arrivals.front();
  std::fprintf(stderr, "%.1f tokens a second, after the first, on %s\n",
               static_cast<double>(arrivals.size() - 1) / time.count(), device.c_str());
}

void chat(const char* path, int32_t most_new) {
  std::vector<int32_t> tokens(std::istream_iterator<int32_t>(std::cin), {});
  if (tokens.empty() || !std::cin.eof())
    throw std::runtime_error("expected token ids on standard input");
  const reprise::Device device;
  auto options = reprise::defaults<reprise_compile_options>();
  options.path = path;
  // By default the host would launch each kernel of a program with a feed. A graph is safe here,
  // since nothing frees memory or loads kernels while it runs.
  options.mode = REPRISE_MODE_GRAPH;
  const reprise::Executable model(device, options);
  const reprise::Tensor context = model.arguments().at(0);
  if (context.rank != 1 || static_cast<int64_t>(tokens.size()) >= context.dims[0]) {
    throw std::runtime_error("the prompt does not fit the model's context");
  }
  auto length = static_cast<int32_t>(tokens.size());
  int32_t count = 0;
  tokens.resize(context.dims[0]);

  const reprise::Stream stream(device);
  const reprise::Tensors arguments{reprise::with_data(context, tokens.data()), scalar(&length),
                                   scalar(&most_new)};
  const reprise::Tensors results{scalar(&count)};
  reprise_run_options run = reprise::run_options(arguments, results);
  run.stream = stream.get();
  run.user = model.get();
  // What is in the outfeed can still be taken once it is closed.
  run.on_done = [](void* user, const reprise_status* /*status*/) {
    reprise_status_destroy(
        reprise_close_output(static_cast<reprise_executable*>(user), REPRISE_FEED));
  };
  model.run(run);
  try {
    print_tokens(model, device.name());
  } catch (const reprise::Error&) {
    // Or the run would wait for room in the outfeed for ever.
    stream.cancel();
    reprise_status_destroy(reprise_stream_wait(stream.get(), 0));
    throw;
  }
  stream.wait();
}

}  // namespace

int main(int argc, char** argv) {
  const int most_new = argc > 2 ? std::atoi(argv[2]) : 128;
  if (argc < 2 || argc > 3 || most_new < 1) {
    std::fputs("usage: chat FILE.reprise [MOST_NEW_TOKENS] < TOKEN_IDS\n", stderr);
    return 2;
  }
  try {
    chat(argv[1], most_new);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
