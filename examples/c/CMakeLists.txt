# cmake -S examples/c -B build/c -DMODEL=resnet18.terrace && cmake --build build/c
cmake_minimum_required(VERSION 3.16)
project(run_model LANGUAGES C)

set(MODEL "" CACHE PATH "Any saved model, for its header and its copy of libterrace")
find_library(TERRACE terrace-${CMAKE_SYSTEM_PROCESSOR} PATHS "${MODEL}" NO_DEFAULT_PATH
  NO_CMAKE_FIND_ROOT_PATH)
if(NOT TERRACE)
  message(FATAL_ERROR "Give -DMODEL=FOLDER, for a model with a ${CMAKE_SYSTEM_PROCESSOR} target")
endif()

add_executable(run_model run_model.c)
set_target_properties(run_model PROPERTIES C_STANDARD 99)
target_include_directories(run_model PRIVATE "${MODEL}")
target_link_libraries(run_model PRIVATE "${TERRACE}")
