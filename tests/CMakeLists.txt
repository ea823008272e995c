find_package(GTest REQUIRED)

# Tests spend their time in the library, and optimising them would only slow the build.
add_compile_options(-O0)

add_subdirectory(compiler)
add_subdirectory(e2e)
add_subdirectory(fuzz)
add_subdirectory(host)
add_subdirectory(examples)
add_subdirectory(intrinsics)
add_subdirectory(manual)
add_subdirectory(nvshmem)
add_subdirectory(package)
add_subdirectory(parsers)
add_subdirectory(report)
add_subdirectory(sim)
add_subdirectory(targets)
add_subdirectory(unit)
