# kiln_export(NAME TARGETS sm90 gfx942 [SOURCES kernels.cc] [LIBRARIES ...] [IR scale.kiln])
#
# Compiles kernels while the project builds, and makes the static library NAME, which has the header
# NAME.h and needs only Kiln::runtime. The kernels are either IR files, or those of a program that is
# built from SOURCES and LIBRARIES and whose `main` returns kiln::Export::run_main(argc, argv).
function(kiln_export name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "TARGETS;SOURCES;LIBRARIES;IR")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_TARGETS OR (arg_SOURCES AND arg_IR)
      OR NOT (arg_SOURCES OR arg_IR))
    message(FATAL_ERROR "kiln_export(${name}) takes TARGETS, and either SOURCES or IR")
  endif()

  set(ir_files)
  if(arg_SOURCES)
    set(exporter ${name}_exporter)
    add_executable(${exporter} ${arg_SOURCES})
    target_link_libraries(${exporter} PRIVATE Kiln::kiln ${arg_LIBRARIES})
    set(arguments)
  else()
    set(exporter Kiln::command)
    foreach(file IN LISTS arg_IR)
      cmake_path(ABSOLUTE_PATH file)
      list(APPEND ir_files ${file})
    endforeach()
    set(arguments export ${ir_files})
  endif()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}.kiln)
  set(outputs ${folder}/${name}.o ${folder}/${name}.h)
  list(JOIN arg_TARGETS , targets)
  add_custom_command(OUTPUT ${outputs}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND ${exporter} ${arguments} --name ${name} --target ${targets} --folder ${folder}
    DEPENDS ${exporter} Kiln::kiln ${ir_files}
    COMMENT "Exporting ${name} for ${targets}"
    VERBATIM)

  add_library(${name} STATIC ${outputs})
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${folder}>)
  target_link_libraries(${name} INTERFACE Kiln::runtime)
  # The object is only data, so any language that the project has can archive it.
  if(CMAKE_C_COMPILER_LOADED)
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  else()
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  endif()
endfunction()
