// RUN: terrace-opt %s --split-input-file --fit-attention | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @the_result_is_written_transposed(
// CHECK: order = [1, 0, 2]
// CHECK-NOT: terrace.transpose
// CHECK: return
func.func @the_result_is_written_transposed(%q: tensor<4x64x64xf16>, %k: tensor<4x256x64xf16>, %v: tensor<4x256x64xf16>) -> tensor<64x4x64xf16> {
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %a = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<4x64x64xf16>, tensor<4x256x64xf16>, tensor<4x256x64xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x64x64xf16>
  %r = "terrace.transpose"(%a) {permutation = [1, 0, 2]} : (tensor<4x64x64xf16>) -> tensor<64x4x64xf16>
  return %r : tensor<64x4x64xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @columns_stay_last(
// CHECK: order = [0, 1, 2]
// CHECK: terrace.transpose
func.func @columns_stay_last(%q: tensor<4x64x64xf16>, %k: tensor<4x256x64xf16>, %v: tensor<4x256x64xf16>) -> tensor<4x64x64xf16> {
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %a = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<4x64x64xf16>, tensor<4x256x64xf16>, tensor<4x256x64xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x64x64xf16>
  %r = "terrace.transpose"(%a) {permutation = [0, 2, 1]} : (tensor<4x64x64xf16>) -> tensor<4x64x64xf16>
  return %r : tensor<4x64x64xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @lone_queries_become_rows(
// CHECK: "terrace.attention"{{.*}} -> tensor<2x4x64xf16>
func.func @lone_queries_become_rows(%q: tensor<8x1x64xf16>, %k: tensor<2x256x64xf16>, %v: tensor<2x256x64xf16>) -> tensor<8x1x64xf16> {
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %r = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<8x1x64xf16>, tensor<2x256x64xf16>, tensor<2x256x64xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<8x1x64xf16>
  return %r : tensor<8x1x64xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @repeated_keys_are_shared(
// CHECK: "terrace.attention"{{.*}}(tensor<4x64x64xf16>, tensor<2x256x64xf16>, tensor<2x256x64xf16>,
func.func @repeated_keys_are_shared(%q: tensor<4x64x64xf16>, %x: tensor<2x1x256x64xf16>) -> tensor<4x64x64xf16> {
  %b = "terrace.broadcast"(%x) : (tensor<2x1x256x64xf16>) -> tensor<2x2x256x64xf16>
  %k = "terrace.reshape"(%b) : (tensor<2x2x256x64xf16>) -> tensor<4x256x64xf16>
  %v = "terrace.reshape"(%b) : (tensor<2x2x256x64xf16>) -> tensor<4x256x64xf16>
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %r = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<4x64x64xf16>, tensor<4x256x64xf16>, tensor<4x256x64xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x64x64xf16>
  return %r : tensor<4x64x64xf16>
}
}
