// RUN: terrace-opt %s --use-winograd-1d | FileCheck %s

// CHECK-LABEL: func @long_window_is_cut_in_pieces(
// CHECK: %[[X:.+]] = "terrace.pad"
// CHECK: %[[V:.+]] = "terrace.winograd_input_1d"(%[[X]]) {taps = 4{{.*}} -> tensor<8x1x40x3x128xf32>
// CHECK: %[[U:.+]] = "terrace.weight"(){{.*}} -> tensor<8x1x1x128x64xf32>
// CHECK: %[[M:.+]] = "terrace.matmul"(%[[V]], %[[U]])
// CHECK: "terrace.winograd_output_1d"(%[[M]]) {{.*}} -> tensor<1x600x64xf32>
func.func @long_window_is_cut_in_pieces(%x: tensor<1x618x64xf32>) -> tensor<1x600x64xf32> {
  %w = "terrace.constant"() {value = dense<0.5> : tensor<7x64x64xf32>} : () -> tensor<7x64x64xf32>
  %r = "terrace.conv"(%x, %w) {strides = [1], dilations = [3], groups = 1, packed = false}
    : (tensor<1x618x64xf32>, tensor<7x64x64xf32>) -> tensor<1x600x64xf32>
  return %r : tensor<1x600x64xf32>
}

// CHECK-LABEL: func @short_signal_is_bound_by_its_weights(
// CHECK: terrace.conv
func.func @short_signal_is_bound_by_its_weights(%x: tensor<1x8x64xf32>) -> tensor<1x2x64xf32> {
  %w = "terrace.constant"() {value = dense<0.5> : tensor<7x64x64xf32>} : () -> tensor<7x64x64xf32>
  %r = "terrace.conv"(%x, %w) {strides = [1], dilations = [1], groups = 1, packed = false}
    : (tensor<1x8x64xf32>, tensor<7x64x64xf32>) -> tensor<1x2x64xf32>
  return %r : tensor<1x2x64xf32>
}
