// RUN: terrace-opt %s --sink-reshapes | FileCheck %s

// CHECK-LABEL: func @bias_joins_the_product(
// CHECK: %[[P:.+]] = "terrace.matmul"
// CHECK: %[[SUM:.+]] = "terrace.binary"(%[[P]], {{.*}} -> tensor<6x8xf32>
// CHECK: "terrace.reshape"(%[[SUM]])
func.func @bias_joins_the_product(%x: tensor<6x4xf32>, %w: tensor<4x8xf32>, %b: tensor<1x1x8xf32>)
    -> tensor<2x3x8xf32> {
  %p = "terrace.matmul"(%x, %w) {packed = false} : (tensor<6x4xf32>, tensor<4x8xf32>) -> tensor<6x8xf32>
  %s = "terrace.reshape"(%p) : (tensor<6x8xf32>) -> tensor<2x3x8xf32>
  %r = "terrace.binary"(%s, %b) {kind = "add"}
    : (tensor<2x3x8xf32>, tensor<1x1x8xf32>) -> tensor<2x3x8xf32>
  return %r : tensor<2x3x8xf32>
}

// CHECK-LABEL: func @bias_along_a_new_axis_stays(
// CHECK: %[[S:.+]] = "terrace.reshape"
// CHECK: "terrace.binary"(%[[S]],
func.func @bias_along_a_new_axis_stays(%x: tensor<6x4xf32>, %w: tensor<4x8xf32>, %b: tensor<1x1x4xf32>)
    -> tensor<6x2x4xf32> {
  %p = "terrace.matmul"(%x, %w) {packed = false} : (tensor<6x4xf32>, tensor<4x8xf32>) -> tensor<6x8xf32>
  %s = "terrace.reshape"(%p) : (tensor<6x8xf32>) -> tensor<6x2x4xf32>
  %r = "terrace.binary"(%s, %b) {kind = "add"}
    : (tensor<6x2x4xf32>, tensor<1x1x4xf32>) -> tensor<6x2x4xf32>
  return %r : tensor<6x2x4xf32>
}
