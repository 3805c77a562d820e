// RUN: terrace-opt %s --split-input-file --expand-attention | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_usual_head_stays(
// CHECK: "terrace.attention"
func.func @a_usual_head_stays(%q: tensor<4x64x64xf16>, %k: tensor<4x256x64xf16>, %v: tensor<4x256x64xf16>) -> tensor<4x64x64xf16> {
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %r = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<4x64x64xf16>, tensor<4x256x64xf16>, tensor<4x256x64xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x64x64xf16>
  return %r : tensor<4x64x64xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_huge_head_is_spelled_out(
// CHECK-NOT: "terrace.attention"
// CHECK-COUNT-2: "terrace.matmul"
func.func @a_huge_head_is_spelled_out(%q: tensor<4x64x512xf16>, %k: tensor<4x256x512xf16>, %v: tensor<4x256x512xf16>) -> tensor<4x64x512xf16> {
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %r = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<4x64x512xf16>, tensor<4x256x512xf16>, tensor<4x256x512xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x64x512xf16>
  return %r : tensor<4x64x512xf16>
}
}

// -----

module {
// CHECK-LABEL: func @the_cpu_gives_shared_heads_an_axis(
// CHECK: "terrace.matmul"{{.*}}(tensor<2x2x64x64xf32>, tensor<2x1x64x128xf32>)
// CHECK: kind = "exp"
// CHECK: "terrace.matmul"
func.func @the_cpu_gives_shared_heads_an_axis(%q: tensor<4x64x64xf16>, %k: tensor<2x128x64xf16>, %v: tensor<2x128x64xf16>) -> tensor<4x64x64xf16> {
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %r = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<4x64x64xf16>, tensor<2x128x64xf16>, tensor<2x128x64xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x64x64xf16>
  return %r : tensor<4x64x64xf16>
}
}
