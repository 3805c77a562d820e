// RUN: terrace-opt %s --split-input-file --convert-to-linalg | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @causality_is_a_limit_on_the_keys(
// CHECK: "terrace.contract"{{.*}}loops = ["batch", "m", "n", "k"]
// CHECK: %[[LIMIT:.+]] = affine.apply
// CHECK: "terrace.attend"(%{{.+}}, %[[LIMIT]]) {parts = false, rows = 1 : i64, scale = 1.250000e-01
func.func @causality_is_a_limit_on_the_keys(%q: tensor<4x64x64xf16>, %k: tensor<4x256x64xf16>, %v: tensor<4x256x64xf16>) -> tensor<4x64x64xf16> {
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %r = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = true, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<4x64x64xf16>, tensor<4x256x64xf16>, tensor<4x256x64xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x64x64xf16>
  return %r : tensor<4x64x64xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_short_row_is_one_run(
// CHECK: "terrace.sort_runs"{{.*}}length = 128
// CHECK-NOT: merge_runs
// CHECK: return
func.func @a_short_row_is_one_run(%x: tensor<2x100xf32>) -> tensor<2x100xi64> {
  %r = "terrace.argsort"(%x) {descending = false} : (tensor<2x100xf32>) -> tensor<2x100xi64>
  return %r : tensor<2x100xi64>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_long_one_is_merged(
// CHECK: "terrace.sort_runs"{{.*}}length = 2048
// CHECK-COUNT-2: "terrace.merge_runs"
func.func @a_long_one_is_merged(%x: tensor<2x100000xf32>) -> tensor<2x100000xi64> {
  %r = "terrace.argsort"(%x) {descending = false} : (tensor<2x100000xf32>) -> tensor<2x100000xi64>
  return %r : tensor<2x100000xi64>
}
}
