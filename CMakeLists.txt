cmake_minimum_required(VERSION 3.20)
project(terrace LANGUAGES C)

find_package(Threads REQUIRED)

# Linked into every compiled model, so that a model is one library with no dependency on Terrace.
add_library(terrace_runtime STATIC
  runtime/errors.c
  runtime/launch.c
  runtime/memory.c
  runtime/model.c
  runtime/tensors.c
  runtime/thread_pool.c
)
set_target_properties(terrace_runtime PROPERTIES
  C_STANDARD 11
  C_VISIBILITY_PRESET hidden
  POSITION_INDEPENDENT_CODE ON
)
target_compile_definitions(terrace_runtime PRIVATE _GNU_SOURCE)
target_compile_options(terrace_runtime PRIVATE -Wall -Wextra -Wconversion)
target_link_libraries(terrace_runtime PUBLIC Threads::Threads)

install(TARGETS terrace_runtime ARCHIVE DESTINATION terrace/native)
install(FILES runtime/terrace.h DESTINATION terrace/native)

find_program(LIT lit HINTS "${PROJECT_SOURCE_DIR}/.venv/bin")
add_custom_target(check-terrace
  COMMAND "${LIT}" --verbose "${PROJECT_SOURCE_DIR}/lit_tests"
  COMMENT "Running the FileCheck tests of the dialect and the passes"
  USES_TERMINAL
)
