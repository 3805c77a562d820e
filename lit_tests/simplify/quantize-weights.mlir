// RUN: terrace-opt %s --fold-constants --quantize-weights | FileCheck %s

module attributes {terrace.weights = "int4"} {
// CHECK-LABEL: func @all_but_the_last_layer_take_4_bits(
// CHECK: "terrace.dequantize"{{.*}} : (tensor<64x64xui4>,
// CHECK-NEXT: "terrace.matmul"
// CHECK: "terrace.dequantize"{{.*}} : (tensor<64x64x{{u?}}i8>,
// CHECK-NEXT: "terrace.matmul"
func.func @all_but_the_last_layer_take_4_bits(%x: tensor<3x64xf32>) -> tensor<3x64xf32> {
  %row = "terrace.iota"() : () -> tensor<64xi64>
  %real = "terrace.cast"(%row) : (tensor<64xi64>) -> tensor<64xf32>
  %wide = "terrace.reshape"(%real) : (tensor<64xf32>) -> tensor<1x64xf32>
  %w = "terrace.broadcast"(%wide) : (tensor<1x64xf32>) -> tensor<64x64xf32>
  %y = "terrace.matmul"(%x, %w) {packed = false} : (tensor<3x64xf32>, tensor<64x64xf32>) -> tensor<3x64xf32>
  %z = "terrace.matmul"(%y, %w) {packed = false} : (tensor<3x64xf32>, tensor<64x64xf32>) -> tensor<3x64xf32>
  return %z : tensor<3x64xf32>
}
}
