// Makes a failing kernel small.
#pragma once

#include <cstdint>
#include <string>

#include "case.h"
#include "workers.h"

namespace kiln::fuzz {

// The simplest case that fails on `device` as the seed's own does, by the options' deadline.
absl::StatusOr<Case> shrink(uint64_t seed, const std::string& device, const WorkerOptions& options);

}  // namespace kiln::fuzz
