cmake_minimum_required(VERSION 3.20)
project(terrace LANGUAGES NONE)

# The compiler is the ziglang package of this Python, so the system needs none.
find_package(Python REQUIRED COMPONENTS Interpreter)
add_custom_target(runtime ALL
  COMMAND Python::Interpreter "${PROJECT_SOURCE_DIR}/runtime/build.py" "${PROJECT_BINARY_DIR}/native"
  COMMENT "Building the runtime for x86-64 and AArch64"
  VERBATIM
)
install(DIRECTORY "${PROJECT_BINARY_DIR}/native" DESTINATION terrace)

# The compiler that CC_x86_64 or CC_aarch64 names builds the runtime from these.
install(DIRECTORY runtime/loader runtime/model DESTINATION terrace/native)
install(FILES runtime/terrace.h runtime/library.h runtime/common.h DESTINATION terrace/native)

find_program(LIT lit HINTS "${PROJECT_SOURCE_DIR}/.venv/bin")
add_custom_target(check-terrace
  COMMAND "${LIT}" --verbose "${PROJECT_SOURCE_DIR}/lit_tests"
  COMMENT "Running the FileCheck tests of the dialect and the passes"
  USES_TERMINAL
)
