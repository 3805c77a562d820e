// RUN: terrace-opt %s --sink-conversions | FileCheck %s

// CHECK-LABEL: func @zeros_become_the_zero_point(
// CHECK: %[[Z:.+]] = "terrace.constant"{{.*}}dense<7>
// CHECK: %[[P:.+]] = "terrace.pad"(%{{.+}}, %[[Z]])
// CHECK-NEXT: "terrace.dequantize"(%[[P]],
func.func @zeros_become_the_zero_point(%x: tensor<4xui8>) -> tensor<6xf32> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %fill = "terrace.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %real = "terrace.dequantize"(%x, %s, %z)
    : (tensor<4xui8>, tensor<f32>, tensor<ui8>) -> tensor<4xf32>
  %r = "terrace.pad"(%real, %fill) {low = [1], high = [1], mode = "constant"}
    : (tensor<4xf32>, tensor<f32>) -> tensor<6xf32>
  return %r : tensor<6xf32>
}

// CHECK-LABEL: func @another_fill_stays_real(
// CHECK: "terrace.dequantize"
// CHECK-NEXT: "terrace.pad"
func.func @another_fill_stays_real(%x: tensor<4xui8>) -> tensor<6xf32> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %fill = "terrace.constant"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
  %real = "terrace.dequantize"(%x, %s, %z)
    : (tensor<4xui8>, tensor<f32>, tensor<ui8>) -> tensor<4xf32>
  %r = "terrace.pad"(%real, %fill) {low = [1], high = [1], mode = "constant"}
    : (tensor<4xf32>, tensor<f32>) -> tensor<6xf32>
  return %r : tensor<6xf32>
}

// CHECK-LABEL: func @a_max_pool_takes_levels(
// CHECK: "terrace.pool"{{.*}} -> tensor<1x2x3xui8>
// CHECK-NEXT: "terrace.dequantize"
func.func @a_max_pool_takes_levels(%x: tensor<1x4x3xui8>) -> tensor<1x2x3xf32> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %real = "terrace.dequantize"(%x, %s, %z)
    : (tensor<1x4x3xui8>, tensor<f32>, tensor<ui8>) -> tensor<1x4x3xf32>
  %r = "terrace.pool"(%real) {kind = "max", window = [2], strides = [2], dilations = [1]}
    : (tensor<1x4x3xf32>) -> tensor<1x2x3xf32>
  return %r : tensor<1x2x3xf32>
}

// CHECK-LABEL: func @a_negative_scale_turns_the_order(
// CHECK: "terrace.pool"{{.*}} -> tensor<1x2x3xf32>
func.func @a_negative_scale_turns_the_order(%x: tensor<1x4x3xui8>) -> tensor<1x2x3xf32> {
  %s = "terrace.constant"() {value = dense<-0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %real = "terrace.dequantize"(%x, %s, %z)
    : (tensor<1x4x3xui8>, tensor<f32>, tensor<ui8>) -> tensor<1x4x3xf32>
  %r = "terrace.pool"(%real) {kind = "max", window = [2], strides = [2], dilations = [1]}
    : (tensor<1x4x3xf32>) -> tensor<1x2x3xf32>
  return %r : tensor<1x2x3xf32>
}
