// RUN: terrace-opt %s --split-input-file --hoist-transposes | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @rows_are_reordered_first(
// CHECK: "terrace.transpose"{{.*}} -> tensor<3x2x4xf32>
// CHECK: "terrace.matmul"{{.*}} -> tensor<3x2x5xf32>
func.func @rows_are_reordered_first(%x: tensor<6x4xf32>, %w: tensor<4x5xf32>) -> tensor<3x2x5xf32> {
  %p = "terrace.matmul"(%x, %w) {packed = false} : (tensor<6x4xf32>, tensor<4x5xf32>) -> tensor<6x5xf32>
  %s = "terrace.reshape"(%p) : (tensor<6x5xf32>) -> tensor<2x3x5xf32>
  %r = "terrace.transpose"(%s) {permutation = [1, 0, 2]} : (tensor<2x3x5xf32>) -> tensor<3x2x5xf32>
  return %r : tensor<3x2x5xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @columns_cannot_be(
// CHECK: "terrace.matmul"
// CHECK: "terrace.transpose"
func.func @columns_cannot_be(%x: tensor<6x4xf32>, %w: tensor<4x5xf32>) -> tensor<2x5x3xf32> {
  %p = "terrace.matmul"(%x, %w) {packed = false} : (tensor<6x4xf32>, tensor<4x5xf32>) -> tensor<6x5xf32>
  %s = "terrace.reshape"(%p) : (tensor<6x5xf32>) -> tensor<2x3x5xf32>
  %r = "terrace.transpose"(%s) {permutation = [0, 2, 1]} : (tensor<2x3x5xf32>) -> tensor<2x5x3xf32>
  return %r : tensor<2x5x3xf32>
}
}
