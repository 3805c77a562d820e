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

// A sum of two products joins the later one, to which the other is a residual.
// CHECK-LABEL: func @the_later_product_is_followed(
// CHECK: "terrace.matmul"
// CHECK: %[[LATER:.+]] = "terrace.matmul"
// CHECK: "terrace.binary"(%{{.+}}, %[[LATER]]) {{.*}} -> tensor<1x6x8xf32>
func.func @the_later_product_is_followed(%x: tensor<6x8xf32>, %w: tensor<8x8xf32>, %v: tensor<1x8x8xf32>)
    -> tensor<6x8xf32> {
  %p = "terrace.matmul"(%x, %w) {packed = false} : (tensor<6x8xf32>, tensor<8x8xf32>) -> tensor<6x8xf32>
  %s = "terrace.reshape"(%p) : (tensor<6x8xf32>) -> tensor<1x6x8xf32>
  %q = "terrace.matmul"(%s, %v) {packed = false} : (tensor<1x6x8xf32>, tensor<1x8x8xf32>) -> tensor<1x6x8xf32>
  %t = "terrace.reshape"(%q) : (tensor<1x6x8xf32>) -> tensor<6x8xf32>
  %r = "terrace.binary"(%p, %t) {kind = "add"} : (tensor<6x8xf32>, tensor<6x8xf32>) -> tensor<6x8xf32>
  return %r : tensor<6x8xf32>
}
