// RUN: terrace-opt %s --hoist-quantize | FileCheck %s

// CHECK-LABEL: func @each_part_is_quantized_unless_it_was(
// CHECK: %[[Y:.+]] = "terrace.quantize"(%arg1,
// CHECK-NEXT: "terrace.concat"(%arg0, %[[Y]])
func.func @each_part_is_quantized_unless_it_was(%x: tensor<4xui8>, %y: tensor<2xf32>) -> tensor<6xui8> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %real = "terrace.dequantize"(%x, %s, %z)
    : (tensor<4xui8>, tensor<f32>, tensor<ui8>) -> tensor<4xf32>
  %both = "terrace.concat"(%real, %y) {axis = 0}
    : (tensor<4xf32>, tensor<2xf32>) -> tensor<6xf32>
  %r = "terrace.quantize"(%both, %s, %z)
    : (tensor<6xf32>, tensor<f32>, tensor<ui8>) -> tensor<6xui8>
  return %r : tensor<6xui8>
}

// CHECK-LABEL: func @another_scale_is_applied(
// CHECK: "terrace.dequantize"
// CHECK-NEXT: "terrace.quantize"
func.func @another_scale_is_applied(%x: tensor<4xui8>) -> tensor<4xui8> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %t = "terrace.constant"() {value = dense<0.25> : tensor<f32>} : () -> tensor<f32>
  %real = "terrace.dequantize"(%x, %s, %z)
    : (tensor<4xui8>, tensor<f32>, tensor<ui8>) -> tensor<4xf32>
  %r = "terrace.quantize"(%real, %t, %z)
    : (tensor<4xf32>, tensor<f32>, tensor<ui8>) -> tensor<4xui8>
  return %r : tensor<4xui8>
}
