// The launches of a rehearsal, which kiln::warm_up compiles for afterwards.
#pragma once

#include <kiln/device.h>

#include <functional>
#include <memory>
#include <vector>

#include "driver/launching/kernel_state.h"

namespace kiln::driver {

struct NotedLaunch {
  std::shared_ptr<KernelState> kernel;
  Device device;
  runtime::Variant variant;
  std::array<uint32_t, 3> grid;
  runtime::Arguments arguments;
  runtime::Variant chosen;  // once `variant` has been loaded, and has seen the arguments
};

// Gives one launch for each variant.
absl::StatusOr<std::vector<NotedLaunch>> load_launches_of(
    const std::function<absl::Status()>& rehearse);

// For a thread that is rehearsing. It takes the place of `kernel->launch`.
absl::Status note_launch(const std::shared_ptr<KernelState>& kernel, const Stream& stream,
                         const std::array<int64_t, 3>& grid, const runtime::Arguments& arguments,
                         const runtime::Arrays& arrays);

}  // namespace kiln::driver
