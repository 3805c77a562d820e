// RUN: terrace-opt %s --fold-scales | FileCheck %s

// CHECK-LABEL: func @saturation_does_the_relu(
// CHECK-DAG: %[[B:.+]] = "terrace.constant"{{.*}}1.200000e+01
// CHECK-DAG: %[[M:.+]] = "terrace.constant"{{.*}}<2.000000e+00
// CHECK: "terrace.fma"(%{{.+}}, %[[M]], %[[B]])
// CHECK-NOT: "max"
// CHECK: "terrace.quantize"
func.func @saturation_does_the_relu(%x: tensor<9xi32>) -> tensor<9xui8> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %t = "terrace.constant"() {value = dense<0.25> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<0> : tensor<ui8>} : () -> tensor<ui8>
  %none = "terrace.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %bias = "terrace.constant"() {value = dense<3.0> : tensor<f32>} : () -> tensor<f32>
  %floor = "terrace.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %a = "terrace.dequantize"(%x, %s, %none)
    : (tensor<9xi32>, tensor<f32>, tensor<i32>) -> tensor<9xf32>
  %b = "terrace.binary"(%a, %bias) {kind = "add"}
    : (tensor<9xf32>, tensor<f32>) -> tensor<9xf32>
  %c = "terrace.binary"(%b, %floor) {kind = "max"}
    : (tensor<9xf32>, tensor<f32>) -> tensor<9xf32>
  %r = "terrace.quantize"(%c, %t, %z)
    : (tensor<9xf32>, tensor<f32>, tensor<ui8>) -> tensor<9xui8>
  return %r : tensor<9xui8>
}

// CHECK-LABEL: func @a_relu_above_the_lowest_level_stays(
// CHECK: "terrace.fma"
// CHECK: kind = "max"
func.func @a_relu_above_the_lowest_level_stays(%x: tensor<9xi32>) -> tensor<9xui8> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %t = "terrace.constant"() {value = dense<0.25> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<9> : tensor<ui8>} : () -> tensor<ui8>
  %none = "terrace.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %bias = "terrace.constant"() {value = dense<3.0> : tensor<f32>} : () -> tensor<f32>
  %floor = "terrace.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %a = "terrace.dequantize"(%x, %s, %none)
    : (tensor<9xi32>, tensor<f32>, tensor<i32>) -> tensor<9xf32>
  %b = "terrace.binary"(%a, %bias) {kind = "add"}
    : (tensor<9xf32>, tensor<f32>) -> tensor<9xf32>
  %c = "terrace.binary"(%b, %floor) {kind = "max"}
    : (tensor<9xf32>, tensor<f32>) -> tensor<9xf32>
  %r = "terrace.quantize"(%c, %t, %z)
    : (tensor<9xf32>, tensor<f32>, tensor<ui8>) -> tensor<9xui8>
  return %r : tensor<9xui8>
}
