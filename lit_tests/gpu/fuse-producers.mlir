// RUN: terrace-opt %s --split-input-file --terrace-legalize --fuse-producers | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @zeros_are_filled_in_by_the_copies(
// CHECK: terrace.label = "pad_conv"
func.func @zeros_are_filled_in_by_the_copies(%x: tensor<1x8x8x8xf16>, %w: tensor<3x3x8x16xf16>) -> tensor<1x8x8x16xf16> {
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
// CHECK-LABEL: func @any_other_padding_is_stored(
// CHECK: terrace.label = "pad"
// CHECK: terrace.label = "conv"
func.func @any_other_padding_is_stored(%x: tensor<1x8x8x8xf16>, %w: tensor<3x3x8x16xf16>) -> tensor<1x8x8x16xf16> {
  %fill = "terrace.constant"() {value = dense<1.0> : tensor<f16>} : () -> tensor<f16>
  %p = "terrace.pad"(%x, %fill) {low = [0, 1, 1, 0], high = [0, 1, 1, 0], mode = "constant"}
    : (tensor<1x8x8x8xf16>, tensor<f16>) -> tensor<1x10x10x8xf16>
  %r = "terrace.conv"(%p, %w) {strides = [1, 1], dilations = [1, 1], groups = 1, packed = false}
    : (tensor<1x10x10x8xf16>, tensor<3x3x8x16xf16>) -> tensor<1x8x8x16xf16>
  return %r : tensor<1x8x8x16xf16>
}
}
