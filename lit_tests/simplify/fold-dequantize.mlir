// RUN: terrace-opt %s --fold-dequantize | FileCheck %s

// CHECK-LABEL: func @the_zero_point_leaves_the_sum(
// CHECK: %[[Z:.+]] = "terrace.constant"{{.*}}28, -14
// CHECK: %[[T:.+]] = "terrace.matmul"(%arg0, {{.*}} -> tensor<5x2xi32>
// CHECK: "terrace.dequantize"(%[[T]], %{{.+}}, %[[Z]])
func.func @the_zero_point_leaves_the_sum(%x: tensor<5x2xui8>) -> tensor<5x2xf32> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %w = "terrace.constant"() {value = dense<[[1, 2], [3, -4]]> : tensor<2x2xi8>} : () -> tensor<2x2xi8>
  %none = "terrace.constant"() {value = dense<0> : tensor<i8>} : () -> tensor<i8>
  %b = "terrace.dequantize"(%w, %s, %none)
    : (tensor<2x2xi8>, tensor<f32>, tensor<i8>) -> tensor<2x2xf32>
  %a = "terrace.dequantize"(%x, %s, %z)
    : (tensor<5x2xui8>, tensor<f32>, tensor<ui8>) -> tensor<5x2xf32>
  %r = "terrace.matmul"(%a, %b) {packed = false}
    : (tensor<5x2xf32>, tensor<2x2xf32>) -> tensor<5x2xf32>
  return %r : tensor<5x2xf32>
}

// CHECK-LABEL: func @scales_that_change_along_the_sum_stay(
// CHECK: "terrace.matmul"{{.*}} -> tensor<5x2xf32>
func.func @scales_that_change_along_the_sum_stay(%x: tensor<5x2xui8>, %scales: tensor<1x2xf32>) -> tensor<5x2xf32> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %w = "terrace.constant"() {value = dense<[[1, 2], [3, -4]]> : tensor<2x2xi8>} : () -> tensor<2x2xi8>
  %none = "terrace.constant"() {value = dense<0> : tensor<i8>} : () -> tensor<i8>
  %b = "terrace.dequantize"(%w, %s, %none)
    : (tensor<2x2xi8>, tensor<f32>, tensor<i8>) -> tensor<2x2xf32>
  %a = "terrace.dequantize"(%x, %scales, %z)
    : (tensor<5x2xui8>, tensor<1x2xf32>, tensor<ui8>) -> tensor<5x2xf32>
  %r = "terrace.matmul"(%a, %b) {packed = false}
    : (tensor<5x2xf32>, tensor<2x2xf32>) -> tensor<5x2xf32>
  return %r : tensor<5x2xf32>
}
