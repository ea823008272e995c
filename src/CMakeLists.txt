# One object library a room. tests/unit/rooms_test.cc holds each to what it may include.

function(kiln_room name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(kiln_${name} OBJECT ${sources})
  target_include_directories(kiln_${name} PUBLIC
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(kiln_${name} PUBLIC
    absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::node_hash_set absl::statusor
    absl::str_format absl::strings ${ARGN})
endfunction()

kiln_room(ir)
kiln_room(frontend)
kiln_room(passes)
kiln_room(targets kiln_llvm)
kiln_room(runtime Threads::Threads ${CMAKE_DL_LIBS})
kiln_room(sim kiln_llvm)
kiln_room(driver kiln_llvm CLI11::CLI11)
set_source_files_properties(driver/command.cc PROPERTIES
  COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")
set(rooms kiln_ir kiln_frontend kiln_passes kiln_targets kiln_runtime kiln_sim kiln_driver)

add_library(kiln SHARED)
add_library(Kiln::kiln ALIAS kiln)
target_link_libraries(kiln PUBLIC absl::statusor PRIVATE ${rooms})
target_include_directories(kiln PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(kiln PUBLIC cxx_std_20)
target_compile_options(kiln INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers>)
# Only Kiln's own symbols are exported, so that the process may hold another LLVM.
target_link_options(kiln PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--gc-sections
  LINKER:--as-needed LINKER:--no-undefined)
set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

add_executable(kiln_command driver/main.cc)
target_include_directories(kiln_command PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kiln_command PRIVATE kiln)
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln EXPORT_NAME command)

# The same code with its internals in reach, for tests.
if(KILN_BUILD_TESTS)
  add_library(kiln_internals STATIC)
  target_link_libraries(kiln_internals PUBLIC ${rooms})
endif()
