# The installed package, as a user's own project sees it.
add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh
  ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}
  -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
