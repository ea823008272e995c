// The options that decide which kernels a model needs.
#pragma once

#include <CLI/CLI.hpp>

#include "model.h"

namespace llama {

inline void add_options(CLI::App& app, Options& options) {
  constexpr int kLongestContext = 1 << 24;
  app.add_option("--context", options.context, "the most tokens, with the prompt's")
      ->check(CLI::Range(1, kLongestContext));
  app.add_flag("--four-bit", options.four_bit, "round the layers' weights to four bits");
  app.add_flag("--separate-kernels", options.separate_kernels, "never decode with a single kernel");
  app.add_option("--temperature", options.sampling.temperature, "0, the default, is greedy");
  app.add_option("--top-k", options.sampling.top_k);
  app.add_option("--top-p", options.sampling.top_p);
  app.add_option("--seed", options.sampling.seed);
}

}  // namespace llama
