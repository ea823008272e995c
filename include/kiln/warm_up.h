// Compiles ahead what a program is going to launch, so that no request waits for the compiler.
#pragma once

#include <kiln/api.h>

#include <functional>
#include <string>

#include <absl/status/statusor.h>

namespace kiln {

// Calls `rehearse`, in which this thread's launches are checked but do not run, and nor do its
// streams' copies, fills and graphs. Then it compiles and loads, on all cores, the variants that
// those launches would have needed, and gives their number.
//
//   kiln::warm_up([&] {
//     absl::Status status;
//     for (int length = 1; length <= 2048; ++length) status.Update(model.prefill(length));
//     return status;
//   });
KILN_API absl::StatusOr<int> warm_up(const std::function<absl::Status()>& rehearse);

// As warm_up, and then writes those variants to a file. All launches are on one kind of chip.
KILN_API absl::StatusOr<int> save_kernels(const std::string& path,
                                          const std::function<absl::Status()>& rehearse);
// From now on, launches take the variants in that file in place of compiling them. A program that
// needs no others can link Kiln::ahead_of_time, which has no compiler.
KILN_API absl::Status load_kernels(const std::string& path);

}  // namespace kiln
