// RUN: terrace-opt %s --split-input-file --terrace-legalize --split-keys | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @one_query(
// CHECK: "terrace.attend"{{.*}}parts = true
// CHECK: -> tensor<16x3x4x1x64xf32>
// CHECK: terrace.label = "combine_attention"
func.func @one_query(%q: tensor<4x1x64xf16>, %k: tensor<4x4096x64xf16>, %v: tensor<4x4096x64xf16>) -> tensor<4x1x64xf16> {
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %r = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<4x1x64xf16>, tensor<4x4096x64xf16>, tensor<4x4096x64xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x1x64xf16>
  return %r : tensor<4x1x64xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @many_queries(
// CHECK: "terrace.attend"{{.*}}parts = false
func.func @many_queries(%q: tensor<4x64x64xf16>, %k: tensor<4x4096x64xf16>, %v: tensor<4x4096x64xf16>) -> tensor<4x64x64xf16> {
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %r = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<4x64x64xf16>, tensor<4x4096x64xf16>, tensor<4x4096x64xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x64x64xf16>
  return %r : tensor<4x64x64xf16>
}
}
