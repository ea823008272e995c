// Compiles all that a model needs on this GPU, for llama_ahead_of_time.
#include <kiln/warm_up.h>

#include <iostream>

#include "command_line.h"
#include "must.h"

int main(int argc, char** argv) try {
  using llama::must;
  std::string folder, file;
  llama::Options options;
  CLI::App app("Saves a Llama model's kernels. Give the options that it will be run with.");
  app.add_option("folder", folder, "with config.json and safetensors files")->required();
  app.add_option("file", file, "where to write them")->required();
  llama::add_options(app, options);
  CLI11_PARSE(app, argc, argv);

  llama::Model model(must(must(kiln::Device::open()).create_stream()), folder, options);
  const auto rehearse = [&] {
    model.rehearse();
    return absl::OkStatus();
  };
  std::cout << must(kiln::save_kernels(file, rehearse)) << " variants are in " << file << '\n';
} catch (const std::exception& error) {
  std::cerr << "llama_save_kernels: " << error.what() << '\n';
  return 1;
}
