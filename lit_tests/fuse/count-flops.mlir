// RUN: terrace-opt %s --split-input-file \
// RUN:   --terrace-legalize --outline-kernels --count-flops | FileCheck %s

// A multiply-add counts twice, and is done at each point of the three loops.
// CHECK: terrace.flops = {matmul_0 = {{\[\[}}2, 4, 5, 3]]}
func.func @fixed_sizes(%a: tensor<4x3xf32>, %b: tensor<3x5xf32>) -> tensor<4x5xf32> {
  %c = "terrace.matmul"(%a, %b) {dtype = "float32", packed = false}
    : (tensor<4x3xf32>, tensor<3x5xf32>) -> tensor<4x5xf32>
  return %c : tensor<4x5xf32>
}

// -----

// CHECK: terrace.flops = {mul_0 = {{\[\[}}1, [1, 0], 8]]}
func.func @a_symbol_is_an_axis_of_an_argument(%x: tensor<?x8xf32, ["n", 8]>)
    -> tensor<?x8xf32, ["n", 8]> {
  %y = "terrace.binary"(%x, %x) {kind = "mul"}
    : (tensor<?x8xf32, ["n", 8]>, tensor<?x8xf32, ["n", 8]>) -> tensor<?x8xf32, ["n", 8]>
  return %y : tensor<?x8xf32, ["n", 8]>
}

// -----

// CHECK: terrace.flops = {transpose_0 = []}
func.func @moving_data_is_no_arithmetic(%x: tensor<4x3xf32>) -> tensor<3x4xf32> {
  %y = "terrace.transpose"(%x) {permutation = [1, 0]} : (tensor<4x3xf32>) -> tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}
