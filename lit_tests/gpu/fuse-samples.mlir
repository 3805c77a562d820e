// RUN: terrace-opt %s --split-input-file --terrace-legalize --fuse-producers --fuse-samples | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @samples_are_computed_as_the_left_factor(
// CHECK: terrace.label = "gather_add_matmul"
// CHECK-COUNT-4: tensor.extract
// CHECK: "terrace.contract"
func.func @samples_are_computed_as_the_left_factor(%x: tensor<99x32xf32>, %i: tensor<50x4xi64>, %w: tensor<32x64xf32>) -> tensor<50x1x64xf32> {
  %g = "terrace.gather"(%x, %i) {axis = 0, wrap = false} : (tensor<99x32xf32>, tensor<50x4xi64>) -> tensor<50x4x32xf32>
  %s = "terrace.reduce"(%g) {kind = "add", axes = [1]} : (tensor<50x4x32xf32>) -> tensor<50x1x32xf32>
  %v = "terrace.reshape"(%w) : (tensor<32x64xf32>) -> tensor<1x32x64xf32>
  %r = "terrace.matmul"(%s, %v) {packed = false} : (tensor<50x1x32xf32>, tensor<1x32x64xf32>) -> tensor<50x1x64xf32>
  return %r : tensor<50x1x64xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @many_columns_would_repeat_them(
// CHECK: terrace.label = "gather_add"
// CHECK: terrace.label = "matmul"
func.func @many_columns_would_repeat_them(%x: tensor<99x32xf32>, %i: tensor<50x4xi64>, %w: tensor<32x1024xf32>) -> tensor<50x1x1024xf32> {
  %g = "terrace.gather"(%x, %i) {axis = 0, wrap = false} : (tensor<99x32xf32>, tensor<50x4xi64>) -> tensor<50x4x32xf32>
  %s = "terrace.reduce"(%g) {kind = "add", axes = [1]} : (tensor<50x4x32xf32>) -> tensor<50x1x32xf32>
  %v = "terrace.reshape"(%w) : (tensor<32x1024xf32>) -> tensor<1x32x1024xf32>
  %r = "terrace.matmul"(%s, %v) {packed = false} : (tensor<50x1x32xf32>, tensor<1x32x1024xf32>) -> tensor<50x1x1024xf32>
  return %r : tensor<50x1x1024xf32>
}
}
