// RUN: terrace-opt %s --split-input-file --apply-precision | FileCheck %s

module attributes {terrace.precision = "bf16"} {
// CHECK-LABEL: func @a_tensor_is_rounded_once_before_it_moves(
// CHECK-NEXT: %[[X:.+]] = "terrace.cast"(%arg0) : {{.*}} -> tensor<8x8xbf16>
// CHECK-NEXT: %[[T:.+]] = "terrace.transpose"(%[[X]])
// CHECK-NEXT: "terrace.matmul"(%[[X]], %[[T]]) {{.*}} -> tensor<8x8xf32>
func.func @a_tensor_is_rounded_once_before_it_moves(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %t = "terrace.transpose"(%x) {permutation = [1, 0]} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %r = "terrace.matmul"(%x, %t) {packed = false} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}
}

// -----

module attributes {terrace.precision = "bf16"} {
// CHECK-LABEL: func @f64_is_left_alone(
// CHECK-NOT: terrace.cast
// CHECK: return
func.func @f64_is_left_alone(%x: tensor<8x8xf64>) -> tensor<8x8xf64> {
  %t = "terrace.transpose"(%x) {permutation = [1, 0]} : (tensor<8x8xf64>) -> tensor<8x8xf64>
  %r = "terrace.matmul"(%x, %t) {packed = false} : (tensor<8x8xf64>, tensor<8x8xf64>) -> tensor<8x8xf64>
  return %r : tensor<8x8xf64>
}
}
