# Tests of the machine simulator. They run hand-written LLVM IR, and so need no compiler.

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(sim_models ${sources})
target_link_libraries(sim_models PRIVATE kiln_sim kiln_runtime kiln_ir GTest::gtest_main)
target_precompile_headers(sim_models PRIVATE
  <absl/status/statusor.h> <absl/strings/str_cat.h> <gtest/gtest.h>)
add_test(NAME sim_models COMMAND sim_models)
