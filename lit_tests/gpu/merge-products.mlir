// RUN: terrace-opt %s --split-input-file --merge-products | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_missing_bias_is_zeros(
// CHECK: "terrace.matmul"{{.*}} -> tensor<8x5xf32>
// CHECK: -0.000000e+00, -0.000000e+00, 5.000000e+00, 5.000000e+00, 5.000000e+00
// CHECK-COUNT-2: "terrace.slice"
// CHECK-NOT: terrace.matmul
// CHECK: return
func.func @a_missing_bias_is_zeros(%x: tensor<8x2xf32>) -> (tensor<2x8xf32>, tensor<24xf32>) {
  %w = "terrace.constant"() {value = dense<1.0> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %u = "terrace.constant"() {value = dense<2.0> : tensor<2x3xf32>} : () -> tensor<2x3xf32>
  %bias = "terrace.constant"() {value = dense<5.0> : tensor<1x3xf32>} : () -> tensor<1x3xf32>
  %p = "terrace.matmul"(%x, %w) {packed = false} : (tensor<8x2xf32>, tensor<2x2xf32>) -> tensor<8x2xf32>
  %a = "terrace.transpose"(%p) {permutation = [1, 0]} : (tensor<8x2xf32>) -> tensor<2x8xf32>
  %q = "terrace.matmul"(%x, %u) {packed = false} : (tensor<8x2xf32>, tensor<2x3xf32>) -> tensor<8x3xf32>
  %s = "terrace.binary"(%q, %bias) {kind = "add"} : (tensor<8x3xf32>, tensor<1x3xf32>) -> tensor<8x3xf32>
  %b = "terrace.reshape"(%s) : (tensor<8x3xf32>) -> tensor<24xf32>
  return %a, %b : tensor<2x8xf32>, tensor<24xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @an_activation_keeps_its_own_kernel(
// CHECK-COUNT-2: "terrace.matmul"
func.func @an_activation_keeps_its_own_kernel(%x: tensor<8x2xf32>) -> (tensor<2x8xf32>, tensor<8x3xf32>) {
  %w = "terrace.constant"() {value = dense<1.0> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %u = "terrace.constant"() {value = dense<2.0> : tensor<2x3xf32>} : () -> tensor<2x3xf32>
  %bias = "terrace.constant"() {value = dense<5.0> : tensor<1x3xf32>} : () -> tensor<1x3xf32>
  %p = "terrace.matmul"(%x, %w) {packed = false} : (tensor<8x2xf32>, tensor<2x2xf32>) -> tensor<8x2xf32>
  %a = "terrace.transpose"(%p) {permutation = [1, 0]} : (tensor<8x2xf32>) -> tensor<2x8xf32>
  %q = "terrace.matmul"(%x, %u) {packed = false} : (tensor<8x2xf32>, tensor<2x3xf32>) -> tensor<8x3xf32>
  %s = "terrace.binary"(%q, %bias) {kind = "add"} : (tensor<8x3xf32>, tensor<1x3xf32>) -> tensor<8x3xf32>
  %b = "terrace.unary"(%s) {kind = "exp"} : (tensor<8x3xf32>) -> tensor<8x3xf32>
  return %a, %b : tensor<2x8xf32>, tensor<8x3xf32>
}
}
