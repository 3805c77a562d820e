// RUN: terrace-opt %s --choose-signs | FileCheck %s

// CHECK-LABEL: func @x86_takes_unsigned_levels(
// CHECK: dense<125> : tensor<ui8>
// CHECK: "terrace.quantize"{{.*}} -> tensor<2x3xui8>
// CHECK-NEXT: "terrace.transpose"{{.*}} -> tensor<3x2xui8>
// CHECK-NOT: xor
// CHECK: "terrace.dequantize"
func.func @x86_takes_unsigned_levels(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<-3> : tensor<i8>} : () -> tensor<i8>
  %levels = "terrace.quantize"(%x, %s, %z)
    : (tensor<2x3xf32>, tensor<f32>, tensor<i8>) -> tensor<2x3xi8>
  %moved = "terrace.transpose"(%levels) {permutation = [1, 0]}
    : (tensor<2x3xi8>) -> tensor<3x2xi8>
  %r = "terrace.dequantize"(%moved, %s, %z)
    : (tensor<3x2xi8>, tensor<f32>, tensor<i8>) -> tensor<3x2xf32>
  return %r : tensor<3x2xf32>
}

// CHECK-LABEL: func @an_output_keeps_its_sign(
// CHECK: kind = "xor"
// CHECK-NEXT: "terrace.bitcast"{{.*}} -> tensor<4xi8>
func.func @an_output_keeps_its_sign(%x: tensor<4xf32>) -> tensor<4xi8> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<-3> : tensor<i8>} : () -> tensor<i8>
  %r = "terrace.quantize"(%x, %s, %z)
    : (tensor<4xf32>, tensor<f32>, tensor<i8>) -> tensor<4xi8>
  return %r : tensor<4xi8>
}
