# One object library a room. tests/unit/rooms_test.cc holds each to what it may include.

function(kiln_room name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(kiln_${name} OBJECT ${sources})
  target_include_directories(kiln_${name} PUBLIC
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(kiln_${name} PUBLIC
    absl::flat_hash_map absl::flat_hash_set absl::node_hash_set absl::inlined_vector absl::statusor absl::str_format
    absl::strings ${ARGN})
endfunction()

kiln_room(ir)
kiln_room(runtime Threads::Threads ${CMAKE_DL_LIBS})
kiln_room(sim kiln_llvm)
