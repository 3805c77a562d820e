// RUN: terrace-opt %s --skip-padding | FileCheck %s

// CHECK-LABEL: func @outer_taps_reach_two_pixels(
// CHECK: "terrace.matmul"{{.*}} -> tensor<1x2x8xf32>
// CHECK: "terrace.pad"{{.*}}high = [0, 0, 0], low = [0, 8, 0]
// CHECK: "terrace.matmul"{{.*}} -> tensor<1x10x8xf32>
// CHECK: "terrace.matmul"{{.*}} -> tensor<1x2x8xf32>
// CHECK: "terrace.pad"{{.*}}high = [0, 8, 0], low = [0, 0, 0]
func.func @outer_taps_reach_two_pixels(%x: tensor<1x10x32xf32>, %w: tensor<3x32x8xf32>) -> tensor<1x10x8xf32> {
  %zero = "terrace.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %padded = "terrace.pad"(%x, %zero) {low = [0, 8, 0], high = [0, 8, 0], mode = "constant"}
    : (tensor<1x10x32xf32>, tensor<f32>) -> tensor<1x26x32xf32>
  %r = "terrace.conv"(%padded, %w) {strides = [1], dilations = [8], groups = 1, packed = false}
    : (tensor<1x26x32xf32>, tensor<3x32x8xf32>) -> tensor<1x10x8xf32>
  return %r : tensor<1x10x8xf32>
}

// CHECK-LABEL: func @little_padding(
// CHECK: terrace.conv
func.func @little_padding(%x: tensor<1x10x32xf32>, %w: tensor<3x32x8xf32>) -> tensor<1x10x8xf32> {
  %zero = "terrace.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %padded = "terrace.pad"(%x, %zero) {low = [0, 2, 0], high = [0, 2, 0], mode = "constant"}
    : (tensor<1x10x32xf32>, tensor<f32>) -> tensor<1x14x32xf32>
  %r = "terrace.conv"(%padded, %w) {strides = [1], dilations = [2], groups = 1, packed = false}
    : (tensor<1x14x32xf32>, tensor<3x32x8xf32>) -> tensor<1x10x8xf32>
  return %r : tensor<1x10x8xf32>
}
