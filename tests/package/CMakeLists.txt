# Kiln as a user's own project gets it.
function(kiln_package_test way)
  add_test(NAME package.${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh
    ${way} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(package.${way} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600 ${ARGN} ENVIRONMENT
    "CMAKE=${CMAKE_COMMAND};CPACK=${CMAKE_CPACK_COMMAND};CMAKE_GENERATOR=${CMAKE_GENERATOR};CXX=${CMAKE_CXX_COMPILER};LLVM_ROOT=${LLVM_INSTALL_PREFIX}")
endfunction()

kiln_package_test(installed LABELS unsanitized)
kiln_package_test(archives LABELS exhaustive)
kiln_package_test(git LABELS exhaustive)
