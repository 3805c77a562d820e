// RUN: terrace-opt %s --widen-factors | FileCheck %s

// CHECK-LABEL: func @avx2_has_no_half_precision(
// CHECK-COUNT-2: "terrace.cast"{{.*}}xf32>
// CHECK-NEXT: "terrace.matmul"{{.*}} -> tensor<5x8xf32>
// CHECK-NEXT: "terrace.cast"{{.*}} -> tensor<5x8xf16>
func.func @avx2_has_no_half_precision(%a: tensor<5x4xf16>, %b: tensor<4x8xf16>) -> tensor<5x8xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false}
    : (tensor<5x4xf16>, tensor<4x8xf16>) -> tensor<5x8xf16>
  return %r : tensor<5x8xf16>
}

// CHECK-LABEL: func @bytes_that_could_saturate_go_through_16_bits(
// CHECK: "terrace.matmul"{{.*}} (tensor<5x4xi16>, tensor<4x8xi8>)
func.func @bytes_that_could_saturate_go_through_16_bits(%a: tensor<5x4xui8>, %b: tensor<4x8xi8>) -> tensor<5x8xi32> {
  %r = "terrace.matmul"(%a, %b) {packed = false}
    : (tensor<5x4xui8>, tensor<4x8xi8>) -> tensor<5x8xi32>
  return %r : tensor<5x8xi32>
}
