// RUN: terrace-opt %s --split-input-file --align-factors | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_stem_gets_eight_channels_inside_its_border(
// CHECK: %[[MORE:.+]] = "terrace.pad"{{.*}}-> tensor<1x8x8x8xf16>
// CHECK: %[[PADDED:.+]] = "terrace.pad"(%[[MORE]],
// CHECK: "terrace.conv"(%[[PADDED]], {{.*}}tensor<3x3x8x16xf16>)
func.func @a_stem_gets_eight_channels_inside_its_border(%x: tensor<1x8x8x3xf16>, %w: tensor<3x3x3x16xf16>) -> tensor<1x8x8x16xf16> {
  %fill = "terrace.constant"() {value = dense<0.0> : tensor<f16>} : () -> tensor<f16>
  %p = "terrace.pad"(%x, %fill) {low = [0, 1, 1, 0], high = [0, 1, 1, 0], mode = "constant"}
    : (tensor<1x8x8x3xf16>, tensor<f16>) -> tensor<1x10x10x3xf16>
  %r = "terrace.conv"(%p, %w) {strides = [1, 1], dilations = [1, 1], groups = 1, packed = false}
    : (tensor<1x10x10x3xf16>, tensor<3x3x3x16xf16>) -> tensor<1x8x8x16xf16>
  return %r : tensor<1x8x8x16xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_depthwise_layer_is_left_alone(
// CHECK: "terrace.conv"{{.*}}(tensor<1x10x10x3xf16>,
func.func @a_depthwise_layer_is_left_alone(%x: tensor<1x8x8x3xf16>, %w: tensor<3x3x1x3xf16>) -> tensor<1x8x8x3xf16> {
  %fill = "terrace.constant"() {value = dense<0.0> : tensor<f16>} : () -> tensor<f16>
  %p = "terrace.pad"(%x, %fill) {low = [0, 1, 1, 0], high = [0, 1, 1, 0], mode = "constant"}
    : (tensor<1x8x8x3xf16>, tensor<f16>) -> tensor<1x10x10x3xf16>
  %r = "terrace.conv"(%p, %w) {strides = [1, 1], dilations = [1, 1], groups = 3, packed = false}
    : (tensor<1x10x10x3xf16>, tensor<3x3x1x3xf16>) -> tensor<1x8x8x3xf16>
  return %r : tensor<1x8x8x3xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_large_matmul_is_extended(
// CHECK: "terrace.matmul"{{.*}}(tensor<2048x1008xf16>, tensor<1008x2048xf16>)
func.func @a_large_matmul_is_extended(%a: tensor<2048x1001xf16>, %b: tensor<1001x2048xf16>) -> tensor<2048x2048xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<2048x1001xf16>, tensor<1001x2048xf16>) -> tensor<2048x2048xf16>
  return %r : tensor<2048x2048xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_small_one_is_not(
// CHECK-NOT: terrace.pad
func.func @a_small_one_is_not(%a: tensor<20x1001xf16>, %b: tensor<1001x20xf16>) -> tensor<20x20xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<20x1001xf16>, tensor<1001x20xf16>) -> tensor<20x20xf16>
  return %r : tensor<20x20xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_stem_of_bytes_gets_sixteen_channels(
// CHECK: "terrace.conv"{{.*}}(tensor<1x8x8x16xui8>, tensor<3x3x16x8xi8>)
func.func @a_stem_of_bytes_gets_sixteen_channels(%x: tensor<1x8x8x3xui8>, %w: tensor<3x3x3x8xi8>) -> tensor<1x6x6x8xi32> {
  %r = "terrace.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], groups = 1, packed = false}
    : (tensor<1x8x8x3xui8>, tensor<3x3x3x8xi8>) -> tensor<1x6x6x8xi32>
  return %r : tensor<1x6x6x8xi32>
}
}
