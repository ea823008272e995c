# These objects name no library, so that a program can link either of Kiln's.
add_library(llama_model OBJECT checkpoint.cc linear.cc model.cc single_kernel.cc)
add_library(llama_main OBJECT main.cc)
foreach(objects llama_model llama_main)
  target_include_directories(${objects} PUBLIC .
    PRIVATE $<TARGET_PROPERTY:Kiln::ahead_of_time,INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()
target_link_libraries(llama_model PRIVATE absl::statusor nlohmann_json::nlohmann_json)
target_link_libraries(llama_main PRIVATE absl::statusor CLI11::CLI11)

add_executable(llama)
target_link_libraries(llama PRIVATE llama_main llama_model Kiln::kernels)

add_executable(llama_save_kernels save_kernels.cc)
target_link_libraries(llama_save_kernels PRIVATE llama_model Kiln::kernels CLI11::CLI11)

add_executable(llama_ahead_of_time)
target_link_libraries(llama_ahead_of_time PRIVATE llama_main llama_model Kiln::ahead_of_time)
