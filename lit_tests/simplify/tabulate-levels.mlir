// RUN: terrace-opt %s --tabulate-levels | FileCheck %s

// CHECK-LABEL: func @a_long_function_is_looked_up(
// CHECK: "terrace.gather"{{.*}} (tensor<256xui8>, tensor<9xi8>)
// CHECK-NEXT: return
func.func @a_long_function_is_looked_up(%x: tensor<9xui8>) -> tensor<9xui8> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %a = "terrace.dequantize"(%x, %s, %z)
    : (tensor<9xui8>, tensor<f32>, tensor<ui8>) -> tensor<9xf32>
  %b = "terrace.unary"(%a) {kind = "neg"}
    : (tensor<9xf32>) -> tensor<9xf32>
  %c = "terrace.unary"(%b) {kind = "exp"}
    : (tensor<9xf32>) -> tensor<9xf32>
  %d = "terrace.unary"(%c) {kind = "tanh"}
    : (tensor<9xf32>) -> tensor<9xf32>
  %r = "terrace.quantize"(%d, %s, %z)
    : (tensor<9xf32>, tensor<f32>, tensor<ui8>) -> tensor<9xui8>
  return %r : tensor<9xui8>
}

// CHECK-LABEL: func @a_short_one_is_computed(
// CHECK: kind = "neg"
func.func @a_short_one_is_computed(%x: tensor<9xui8>) -> tensor<9xui8> {
  %s = "terrace.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %z = "terrace.constant"() {value = dense<7> : tensor<ui8>} : () -> tensor<ui8>
  %a = "terrace.dequantize"(%x, %s, %z)
    : (tensor<9xui8>, tensor<f32>, tensor<ui8>) -> tensor<9xf32>
  %b = "terrace.unary"(%a) {kind = "neg"}
    : (tensor<9xf32>) -> tensor<9xf32>
  %r = "terrace.quantize"(%b, %s, %z)
    : (tensor<9xf32>, tensor<f32>, tensor<ui8>) -> tensor<9xui8>
  return %r : tensor<9xui8>
}
