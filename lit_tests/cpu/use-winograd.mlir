// RUN: terrace-opt %s --split-input-file --use-winograd | FileCheck %s

// CHECK-LABEL: func @ragged_image_is_padded_to_whole_tiles(
// CHECK: %[[U:.+]] = "terrace.weight"(){{.*}} -> tensor<6x6x1x1x64x64xf32>
// CHECK: %[[X:.+]] = "terrace.pad"({{.*}}high = [0, 1, 1, 0]
// CHECK: %[[V:.+]] = "terrace.winograd_input"(%[[X]]) {tile = 4
// CHECK: %[[M:.+]] = "terrace.matmul"(%[[V]], %[[U]])
// CHECK: "terrace.winograd_output"(%[[M]]) {{.*}} -> tensor<1x27x27x64xf32>
func.func @ragged_image_is_padded_to_whole_tiles(%x: tensor<1x29x29x64xf32>) -> tensor<1x27x27x64xf32> {
  %w = "terrace.constant"() {value = dense<0.5> : tensor<3x3x64x64xf32>}
    : () -> tensor<3x3x64x64xf32>
  %r = "terrace.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], groups = 1, packed = false}
    : (tensor<1x29x29x64xf32>, tensor<3x3x64x64xf32>) -> tensor<1x27x27x64xf32>
  return %r : tensor<1x27x27x64xf32>
}

// CHECK-LABEL: func @strided(
// CHECK: terrace.conv
func.func @strided(%x: tensor<1x29x29x64xf32>) -> tensor<1x14x14x64xf32> {
  %w = "terrace.constant"() {value = dense<0.5> : tensor<3x3x64x64xf32>}
    : () -> tensor<3x3x64x64xf32>
  %r = "terrace.conv"(%x, %w) {strides = [2, 2], dilations = [1, 1], groups = 1, packed = false}
    : (tensor<1x29x29x64xf32>, tensor<3x3x64x64xf32>) -> tensor<1x14x14x64xf32>
  return %r : tensor<1x14x14x64xf32>
}

// CHECK-LABEL: func @too_few_channels_to_repay_the_transforms(
// CHECK: terrace.conv
func.func @too_few_channels_to_repay_the_transforms(%x: tensor<1x29x29x3xf32>) -> tensor<1x27x27x64xf32> {
  %w = "terrace.constant"() {value = dense<0.5> : tensor<3x3x3x64xf32>}
    : () -> tensor<3x3x3x64xf32>
  %r = "terrace.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], groups = 1, packed = false}
    : (tensor<1x29x29x3xf32>, tensor<3x3x3x64xf32>) -> tensor<1x27x27x64xf32>
  return %r : tensor<1x27x27x64xf32>
}

// -----

module attributes {terrace.winograd = false} {
// CHECK-LABEL: func @turned_off(
// CHECK: terrace.conv
func.func @turned_off(%x: tensor<1x29x29x64xf32>) -> tensor<1x27x27x64xf32> {
  %w = "terrace.constant"() {value = dense<0.5> : tensor<3x3x64x64xf32>}
    : () -> tensor<3x3x64x64xf32>
  %r = "terrace.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], groups = 1, packed = false}
    : (tensor<1x29x29x64xf32>, tensor<3x3x64x64xf32>) -> tensor<1x27x27x64xf32>
  return %r : tensor<1x27x27x64xf32>
}
}
