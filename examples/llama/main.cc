// Continues a prompt with a Llama model. It takes token ids, and prints one a line.
#include <kiln/warm_up.h>

#include <fstream>
#include <iostream>

#include "command_line.h"
#include "must.h"

namespace {

using llama::must;

struct Request {
  std::string folder;
  std::vector<int> prompt;
  int count = 16;
  std::string logits_file, kernels_file;
  llama::Options options;
};

void generate(const Request& request) {
  if (!request.kernels_file.empty()) must(kiln::load_kernels(request.kernels_file));
  const kiln::Device device = must(kiln::Device::open());
  const kiln::Stream stream = must(device.create_stream());
  llama::Model model(stream, request.folder, request.options);
  const kiln::HostBuffer<int> token = must(device.allocate_host<int>(1));
  std::vector<float> logits;

  for (int step = 0; step < request.count; ++step) {
    if (step == 0) {
      model.prefill({request.prompt});
    } else {
      model.decode();
    }
    must(stream.copy(token, model.next_tokens()));
    must(stream.synchronize());
    std::cout << token[0] << '\n' << std::flush;
    if (!request.logits_file.empty())
      std::ranges::copy(must(model.logits().download()), std::back_inserter(logits));
    if (std::ranges::count(model.config().end_tokens, token[0]) != 0) break;
  }

  if (request.logits_file.empty()) return;
  std::ofstream file(request.logits_file, std::ios::binary);
  file.write(reinterpret_cast<const char*>(logits.data()),
             std::ssize(std::as_bytes(std::span(logits))));
  if (!file.flush()) throw std::runtime_error(request.logits_file + " cannot be written");
}

}  // namespace

int main(int argc, char** argv) try {
  Request request;
  CLI::App app("Continues a prompt with a Llama model, on the device that KILN_DEVICE names.");
  app.add_option("folder", request.folder, "with config.json and safetensors files")->required();
  app.add_option("prompt", request.prompt, "token ids")->required();
  app.add_option("--count", request.count, "the most tokens to add")->check(CLI::Range(1, 1 << 20));
  llama::add_options(app, request.options);
  app.add_option("--kernels", request.kernels_file, "a file that llama_save_kernels wrote");
  app.add_option("--logits", request.logits_file, "a file for every step's logits, as float32");
  CLI11_PARSE(app, argc, argv);
  // Saved kernels are for one context, which is then the default.
  if (app.count("--context") == 0 && request.kernels_file.empty())
    request.options.context = static_cast<int>(request.prompt.size()) + request.count;
  generate(request);
} catch (const std::exception& error) {
  std::cerr << "llama: " << error.what() << '\n';
  return 1;
}
