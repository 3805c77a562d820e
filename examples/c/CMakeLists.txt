# cmake -S examples/c -B build/c -DMODEL=resnet18.terrace && cmake --build build/c
cmake_minimum_required(VERSION 3.16)
project(run_model LANGUAGES C)

set(MODEL "" CACHE PATH "Any saved model, for its header and its copy of libterrace")
find_library(TERRACE terrace-${CMAKE_SYSTEM_PROCESSOR} PATHS "${MODEL}" NO_DEFAULT_PATH
  NO_CMAKE_FIND_ROOT_PATH)
if(NOT TERRACE)
  message(FATAL_ERROR "Give -DMODEL=FOLDER, for a model with a ${CMAKE_SYSTEM_PROCESSOR} target")
endif()

foreach(program run_model generate)
  add_executable(${program} ${program}.c)
  set_target_properties(${program} PROPERTIES C_STANDARD 99)
  target_include_directories(${program} PRIVATE "${MODEL}")
  target_link_libraries(${program} PRIVATE "${TERRACE}")
endforeach()
