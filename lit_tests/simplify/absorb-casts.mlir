// RUN: terrace-opt %s --split-input-file --absorb-casts | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @half_factors_stay_half(
// CHECK-SAME: %[[A:.+]]: tensor<4x2xf16>
// CHECK-DAG: %[[T:.+]] = "terrace.transpose"(%[[A]])
// CHECK: "terrace.matmul"(%[[T]], {{.*}} (tensor<2x4xf16>, tensor<4x1xf16>) -> tensor<2x1xf32>
func.func @half_factors_stay_half(%a: tensor<4x2xf16>) -> tensor<2x1xf32> {
  %wide = "terrace.cast"(%a) : (tensor<4x2xf16>) -> tensor<4x2xf32>
  %t = "terrace.transpose"(%wide) {permutation = [1, 0]} : (tensor<4x2xf32>) -> tensor<2x4xf32>
  %w = "terrace.constant"() {value = dense<0.5> : tensor<4x1xf32>} : () -> tensor<4x1xf32>
  %r = "terrace.matmul"(%t, %w) {packed = false} : (tensor<2x4xf32>, tensor<4x1xf32>) -> tensor<2x1xf32>
  return %r : tensor<2x1xf32>
}

// CHECK-LABEL: func @a_weight_that_would_round_stays_wide(
// CHECK: "terrace.matmul"{{.*}} (tensor<2x4xf32>, tensor<4x1xf32>)
func.func @a_weight_that_would_round_stays_wide(%a: tensor<2x4xf16>) -> tensor<2x1xf32> {
  %wide = "terrace.cast"(%a) : (tensor<2x4xf16>) -> tensor<2x4xf32>
  %w = "terrace.constant"() {value = dense<0.1> : tensor<4x1xf32>} : () -> tensor<4x1xf32>
  %r = "terrace.matmul"(%wide, %w) {packed = false} : (tensor<2x4xf32>, tensor<4x1xf32>) -> tensor<2x1xf32>
  return %r : tensor<2x1xf32>
}
}
