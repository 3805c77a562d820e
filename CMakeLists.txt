cmake_minimum_required(VERSION 3.20)
project(terrace LANGUAGES C)

find_package(Threads REQUIRED)

function(terrace_library name)
  add_library(${name} STATIC ${ARGN})
  set_target_properties(${name} PROPERTIES
    C_STANDARD 11
    C_VISIBILITY_PRESET hidden
    POSITION_INDEPENDENT_CODE ON
  )
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wconversion)
  target_link_libraries(${name} PUBLIC Threads::Threads)
  install(TARGETS ${name} ARCHIVE DESTINATION terrace/native)
endfunction()

# One of these two is linked into every compiled model, which then depends on nothing of Terrace's.
set(COMMON
  runtime/errors.c
  runtime/launch.c
  runtime/memory.c
  runtime/model.c
  runtime/tensors.c
  runtime/thread_pool.c
)
terrace_library(terrace_runtime ${COMMON} runtime/no_device.c)
terrace_library(terrace_cuda_runtime ${COMMON}
  runtime/cuda/launch.c
  runtime/cuda/memory.c
  runtime/cuda/open.c
)

terrace_library(terrace_emulator
  runtime/emulator/access.c
  runtime/emulator/driver.c
  runtime/emulator/threads.c
  runtime/emulator/warp.c
)
target_compile_options(terrace_emulator PRIVATE -Wno-unused-parameter)

install(FILES runtime/terrace.h DESTINATION terrace/native)

find_program(LIT lit HINTS "${PROJECT_SOURCE_DIR}/.venv/bin")
add_custom_target(check-terrace
  COMMAND "${LIT}" --verbose "${PROJECT_SOURCE_DIR}/lit_tests"
  COMMENT "Running the FileCheck tests of the dialect and the passes"
  USES_TERMINAL
)
