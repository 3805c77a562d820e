cmake_minimum_required(VERSION 3.20)
project(terrace LANGUAGES C)

find_package(Threads REQUIRED)

function(terrace_library name kind)
  add_library(${name} ${kind} ${ARGN})
  set_target_properties(${name} PROPERTIES
    C_STANDARD 11
    C_VISIBILITY_PRESET hidden
    POSITION_INDEPENDENT_CODE ON
  )
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wconversion)
  target_link_libraries(${name} PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
  install(TARGETS ${name} DESTINATION terrace/native)
endfunction()

foreach(part loader model cuda emulator)
  file(GLOB ${part}_sources CONFIGURE_DEPENDS runtime/${part}/*.c)
endforeach()

# The C interface, which Python uses too. Each saved model has a copy.
terrace_library(terrace-${CMAKE_SYSTEM_PROCESSOR} SHARED ${loader_sources})

# One of these two is linked into each model's library.
terrace_library(terrace_runtime STATIC ${model_sources})
list(FILTER model_sources EXCLUDE REGEX "/no_device.c$")
terrace_library(terrace_cuda_runtime STATIC ${model_sources} ${cuda_sources})

terrace_library(terrace_emulator STATIC ${emulator_sources})
target_compile_options(terrace_emulator PRIVATE -Wno-unused-parameter)

# A model for another architecture has its runtime compiled from these.
install(DIRECTORY runtime/loader runtime/model DESTINATION terrace/native)
install(FILES runtime/terrace.h runtime/library.h runtime/common.h DESTINATION terrace/native)

find_program(LIT lit HINTS "${PROJECT_SOURCE_DIR}/.venv/bin")
add_custom_target(check-terrace
  COMMAND "${LIT}" --verbose "${PROJECT_SOURCE_DIR}/lit_tests"
  COMMENT "Running the FileCheck tests of the dialect and the passes"
  USES_TERMINAL
)
