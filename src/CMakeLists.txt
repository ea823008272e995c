# One object library a room. tests/unit/rooms_test.cc holds each to what it may include.

set(abseil absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::node_hash_set
  absl::statusor absl::str_format absl::strings)

# Parsing other projects' headers is half of a file's compile time, so the rooms share them
# precompiled. Kiln's own are left out: an edit to one rebuilds only the files that include it.
set(common_headers <algorithm> <array> <cmath> <deque> <functional> <map> <memory> <mutex>
  <optional> <ranges> <span> <string> <variant> <vector> <absl/container/flat_hash_map.h>
  <absl/container/inlined_vector.h> <absl/functional/function_ref.h> <absl/status/statusor.h>
  <absl/strings/str_cat.h> <absl/strings/str_format.h>)
file(GENERATE OUTPUT empty.cc CONTENT "")
add_library(kiln_precompiled OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
target_link_libraries(kiln_precompiled PRIVATE ${abseil})
target_precompile_headers(kiln_precompiled PRIVATE ${common_headers})

function(kiln_room folder)
  get_filename_component(name ${folder} NAME)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  # These folders within rooms go into other libraries.
  list(FILTER sources EXCLUDE REGEX "/${name}/(standalone|launching|ahead_of_time)/[a-z_]*\\.cc$")
  add_library(kiln_${name} OBJECT ${sources})
  target_include_directories(kiln_${name} PUBLIC
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(kiln_${name} PUBLIC ${abseil} ${ARGN})
  if(name STREQUAL targets)
    target_precompile_headers(kiln_${name} PRIVATE ${common_headers} <llvm/IR/IRBuilder.h>)
  elseif(name STREQUAL selftest)
    target_precompile_headers(kiln_${name} PRIVATE <kiln/kiln.h>)
  else()
    target_precompile_headers(kiln_${name} REUSE_FROM kiln_precompiled)
  endif()
endfunction()

kiln_room(ir)
kiln_room(frontend)
kiln_room(analysis)
kiln_room(passes)
kiln_room(targets kiln_llvm)
kiln_room(runtime Threads::Threads ${CMAKE_DL_LIBS})
kiln_room(sim kiln_llvm)
kiln_room(driver/launching)
kiln_room(driver kiln_llvm CLI11::CLI11)
include(${PROJECT_SOURCE_DIR}/cmake/ReportPage.cmake)
kiln_embed_report_page(driver/report/page.cc)
set(rooms_to_launch kiln_ir kiln_frontend kiln_analysis kiln_runtime kiln_launching)
set(rooms ${rooms_to_launch} kiln_passes kiln_targets kiln_sim kiln_driver)

# clang leaves a sanitizer's runtime to the program.
set(all_defined $<$<NOT:$<CONFIG:Sanitized>>:LINKER:--no-undefined>)

set(public_headers
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
function(kiln_cxx_library name)
  add_library(${name} SHARED)
  target_link_libraries(${name} PUBLIC absl::statusor PRIVATE ${ARGN})
  target_include_directories(${name} PUBLIC ${public_headers})
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_compile_options(${name} INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers>)
  # Only Kiln's own symbols are exported, so that the process may hold another LLVM.
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--gc-sections
    LINKER:--as-needed LINKER:-Bsymbolic-functions ${all_defined})
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endfunction()

kiln_cxx_library(kiln ${rooms})
add_library(Kiln::kiln ALIAS kiln)
target_link_options(kiln PRIVATE LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/start_llvm.ld)

# The same calls and the kernel library, with no compiler: its launches take saved kernels.
kiln_cxx_library(kiln_ahead_of_time ${rooms_to_launch} kiln_kernel_objects)
add_library(Kiln::ahead_of_time ALIAS kiln_ahead_of_time)
target_sources(kiln_ahead_of_time PRIVATE driver/ahead_of_time/saved_only.cc)
target_include_directories(kiln_ahead_of_time
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/kernels/include>)
set_target_properties(kiln_ahead_of_time PROPERTIES EXPORT_NAME ahead_of_time)

# The runtime once more, behind a C interface and with stand-ins for the little it uses of Abseil's
# libraries, so that a program with exported kernels needs this one file.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS runtime/*.cc)
list(FILTER runtime_sources EXCLUDE REGEX "/public/[a-z_]*\\.cc$")
add_library(kiln_runtime_library SHARED ${runtime_sources})
add_library(Kiln::runtime ALIAS kiln_runtime_library)
target_include_directories(kiln_runtime_library
  PUBLIC ${public_headers}
  PRIVATE runtime/standalone . $<TARGET_PROPERTY:absl::base,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(kiln_runtime_library PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(kiln_runtime_library PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/runtime/standalone/exports.map
  ${all_defined})
set_target_properties(kiln_runtime_library PROPERTIES
  OUTPUT_NAME kiln_runtime EXPORT_NAME runtime VERSION ${PROJECT_VERSION} SOVERSION 0)

# It is no part of libkiln.so, since it needs the kernel library too.
kiln_room(selftest kiln_kernels)

add_executable(kiln_command driver/command/main.cc)
add_executable(Kiln::command ALIAS kiln_command)
target_link_libraries(kiln_command PRIVATE kiln_selftest)
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln EXPORT_NAME command)

# The same code with its internals in reach, for tests.
if(KILN_BUILD_TESTS)
  add_library(kiln_internals STATIC)
  target_link_libraries(kiln_internals PUBLIC ${rooms})
endif()
