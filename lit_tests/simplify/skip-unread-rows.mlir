// RUN: terrace-opt %s --skip-unread-rows | FileCheck %s

// The slice goes no further than the product, since the op before it costs nothing once fused.
// CHECK-LABEL: func @a_layer_with_a_residual(
// CHECK: %[[X:.+]] = "terrace.unary"{{.*}} -> tensor<6x4xf32>
// CHECK: %[[ROW:.+]] = "terrace.slice"(%[[X]]) {starts = [5, 0]
// CHECK: %[[P:.+]] = "terrace.matmul"(%[[ROW]], {{.*}} -> tensor<1x4xf32>
// CHECK: %[[Y:.+]] = "terrace.binary"(%[[P]], {{.*}} -> tensor<1x4xf32>
// CHECK: return %[[Y]]
func.func @a_layer_with_a_residual(%x: tensor<6x4xf32>, %w: tensor<4x4xf32>) -> tensor<1x4xf32> {
  %e = "terrace.unary"(%x) {kind = "exp"} : (tensor<6x4xf32>) -> tensor<6x4xf32>
  %p = "terrace.matmul"(%e, %w) {packed = false} : (tensor<6x4xf32>, tensor<4x4xf32>) -> tensor<6x4xf32>
  %s = "terrace.binary"(%p, %e) {kind = "add"} : (tensor<6x4xf32>, tensor<6x4xf32>) -> tensor<6x4xf32>
  %y = "terrace.slice"(%s) {starts = [5, 0], steps = [1, 1]} : (tensor<6x4xf32>) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}

// CHECK-LABEL: func @rows_that_are_merged_with_the_batch(
// CHECK: "terrace.reshape"{{.*}} -> tensor<2x3x4xf32>
// CHECK: "terrace.slice"{{.*}} {starts = [0, 2, 0]
// CHECK: "terrace.matmul"{{.*}} -> tensor<2x8xf32>
// CHECK-NOT: terrace.gather
func.func @rows_that_are_merged_with_the_batch(%x: tensor<6x4xf32>, %w: tensor<4x8xf32>) -> tensor<2x8xf32> {
  %p = "terrace.matmul"(%x, %w) {packed = false} : (tensor<6x4xf32>, tensor<4x8xf32>) -> tensor<6x8xf32>
  %s = "terrace.reshape"(%p) : (tensor<6x8xf32>) -> tensor<2x3x8xf32>
  %i = "terrace.constant"() {value = dense<-1> : tensor<i64>} : () -> tensor<i64>
  %y = "terrace.gather"(%s, %i) {axis = 1, wrap = true} : (tensor<2x3x8xf32>, tensor<i64>) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}

// CHECK-LABEL: func @a_product_that_is_needed_whole_stays(
// CHECK: "terrace.matmul"{{.*}} -> tensor<6x4xf32>
// CHECK-NOT: terrace.matmul
func.func @a_product_that_is_needed_whole_stays(%x: tensor<6x4xf32>, %w: tensor<4x4xf32>) -> tensor<1x4xf32> {
  %p = "terrace.matmul"(%x, %w) {packed = false} : (tensor<6x4xf32>, tensor<4x4xf32>) -> tensor<6x4xf32>
  %m = "terrace.reduce"(%p) {kind = "max", axes = [0]} : (tensor<6x4xf32>) -> tensor<1x4xf32>
  %s = "terrace.binary"(%p, %m) {kind = "sub"} : (tensor<6x4xf32>, tensor<1x4xf32>) -> tensor<6x4xf32>
  %y = "terrace.slice"(%s) {starts = [0, 0], steps = [1, 1]} : (tensor<6x4xf32>) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}

// CHECK-LABEL: func @most_of_the_rows_are_read(
// CHECK: "terrace.matmul"{{.*}} -> tensor<6x4xf32>
func.func @most_of_the_rows_are_read(%x: tensor<6x4xf32>, %w: tensor<4x4xf32>) -> tensor<5x4xf32> {
  %p = "terrace.matmul"(%x, %w) {packed = false} : (tensor<6x4xf32>, tensor<4x4xf32>) -> tensor<6x4xf32>
  %y = "terrace.slice"(%p) {starts = [1, 0], steps = [1, 1]} : (tensor<6x4xf32>) -> tensor<5x4xf32>
  return %y : tensor<5x4xf32>
}
