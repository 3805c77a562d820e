// RUN: terrace-opt %s --split-input-file --hoist-reshapes | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @heads_are_split_before_the_slice(
// CHECK: "terrace.reshape"{{.*}} -> tensor<5x6x4xf16>
// CHECK: "terrace.slice"{{.*}}starts = [0, 2, 0]
func.func @heads_are_split_before_the_slice(%x: tensor<5x24xf16>) -> tensor<5x2x4xf16> {
  %s = "terrace.slice"(%x) {starts = [0, 8], steps = [1, 1]} : (tensor<5x24xf16>) -> tensor<5x8xf16>
  %r = "terrace.reshape"(%s) : (tensor<5x8xf16>) -> tensor<5x2x4xf16>
  return %r : tensor<5x2x4xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_slice_that_starts_within_a_head(
// CHECK: "terrace.slice"
// CHECK: "terrace.reshape"
func.func @a_slice_that_starts_within_a_head(%x: tensor<5x24xf16>) -> tensor<5x2x4xf16> {
  %s = "terrace.slice"(%x) {starts = [0, 6], steps = [1, 1]} : (tensor<5x24xf16>) -> tensor<5x8xf16>
  %r = "terrace.reshape"(%s) : (tensor<5x8xf16>) -> tensor<5x2x4xf16>
  return %r : tensor<5x2x4xf16>
}
}
