// RUN: terrace-opt %s --split-input-file --pack-weights | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @each_filters_terms_are_in_order(
// CHECK: "terrace.pack"{{.*}}-> tensor<16x3x3x8x1xf16>
func.func @each_filters_terms_are_in_order(%x: tensor<1x8x8x8xf16>, %w: tensor<3x3x8x16xf16>) -> tensor<1x8x8x16xf16> {
  %fill = "terrace.constant"() {value = dense<0.0> : tensor<f16>} : () -> tensor<f16>
  %p = "terrace.pad"(%x, %fill) {low = [0, 1, 1, 0], high = [0, 1, 1, 0], mode = "constant"}
    : (tensor<1x8x8x8xf16>, tensor<f16>) -> tensor<1x10x10x8xf16>
  %r = "terrace.conv"(%p, %w) {strides = [1, 1], dilations = [1, 1], groups = 1, packed = false}
    : (tensor<1x10x10x8xf16>, tensor<3x3x8x16xf16>) -> tensor<1x8x8x16xf16>
  return %r : tensor<1x8x8x16xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @depthwise_weights_stay_in_rows_of_filters(
// CHECK-NOT: terrace.pack"
func.func @depthwise_weights_stay_in_rows_of_filters(%x: tensor<1x8x8x8xf16>, %w: tensor<3x3x1x8xf16>) -> tensor<1x8x8x8xf16> {
  %fill = "terrace.constant"() {value = dense<0.0> : tensor<f16>} : () -> tensor<f16>
  %p = "terrace.pad"(%x, %fill) {low = [0, 1, 1, 0], high = [0, 1, 1, 0], mode = "constant"}
    : (tensor<1x8x8x8xf16>, tensor<f16>) -> tensor<1x10x10x8xf16>
  %r = "terrace.conv"(%p, %w) {strides = [1, 1], dilations = [1, 1], groups = 8, packed = false}
    : (tensor<1x10x10x8xf16>, tensor<3x3x1x8xf16>) -> tensor<1x8x8x8xf16>
  return %r : tensor<1x8x8x8xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_computed_matrix_is_copied_as_it_lies(
// CHECK-NOT: terrace.pack"
func.func @a_computed_matrix_is_copied_as_it_lies(%a: tensor<64x64xf16>, %b: tensor<64x64xf16>) -> tensor<64x64xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<64x64xf16>, tensor<64x64xf16>) -> tensor<64x64xf16>
  return %r : tensor<64x64xf16>
}
}
