// RUN: terrace-opt %s --split-input-file --recognize-attention | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @an_added_mask(
// CHECK-NOT: terrace.matmul
// CHECK: "terrace.attention"(%arg0, %{{.+}}, %arg2, %{{.+}}, %arg3)
func.func @an_added_mask(%q: tensor<2x8x4xf32>, %k: tensor<2x4x8xf32>, %v: tensor<2x8x4xf32>, %x: tensor<1x8x8xf32>) -> tensor<2x8x4xf32> {
  %p = "terrace.matmul"(%q, %k) {packed = false} : (tensor<2x8x4xf32>, tensor<2x4x8xf32>) -> tensor<2x8x8xf32>
  %s = "terrace.binary"(%p, %x) {kind = "add"} : (tensor<2x8x8xf32>, tensor<1x8x8xf32>) -> tensor<2x8x8xf32>
  %m = "terrace.reduce"(%s) {kind = "max", axes = [2]} : (tensor<2x8x8xf32>) -> tensor<2x8x1xf32>
  %d = "terrace.binary"(%s, %m) {kind = "sub"} : (tensor<2x8x8xf32>, tensor<2x8x1xf32>) -> tensor<2x8x8xf32>
  %e = "terrace.unary"(%d) {kind = "exp"} : (tensor<2x8x8xf32>) -> tensor<2x8x8xf32>
  %t = "terrace.reduce"(%e) {kind = "add", axes = [2]} : (tensor<2x8x8xf32>) -> tensor<2x8x1xf32>
  %w = "terrace.binary"(%e, %t) {kind = "div"} : (tensor<2x8x8xf32>, tensor<2x8x1xf32>) -> tensor<2x8x8xf32>
  %r = "terrace.matmul"(%w, %v) {packed = false} : (tensor<2x8x8xf32>, tensor<2x8x4xf32>) -> tensor<2x8x4xf32>
  return %r : tensor<2x8x4xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @scores_that_the_op_cannot_compute(
// CHECK-NOT: terrace.attention
// CHECK: return
func.func @scores_that_the_op_cannot_compute(%q: tensor<2x8x4xf32>, %k: tensor<2x4x8xf32>, %v: tensor<2x8x4xf32>, %x: tensor<1x8x8xf32>) -> tensor<2x8x4xf32> {
  %p = "terrace.matmul"(%q, %k) {packed = false} : (tensor<2x8x4xf32>, tensor<2x4x8xf32>) -> tensor<2x8x8xf32>
  %s = "terrace.binary"(%p, %x) {kind = "mul"} : (tensor<2x8x8xf32>, tensor<1x8x8xf32>) -> tensor<2x8x8xf32>
  %m = "terrace.reduce"(%s) {kind = "max", axes = [2]} : (tensor<2x8x8xf32>) -> tensor<2x8x1xf32>
  %d = "terrace.binary"(%s, %m) {kind = "sub"} : (tensor<2x8x8xf32>, tensor<2x8x1xf32>) -> tensor<2x8x8xf32>
  %e = "terrace.unary"(%d) {kind = "exp"} : (tensor<2x8x8xf32>) -> tensor<2x8x8xf32>
  %t = "terrace.reduce"(%e) {kind = "add", axes = [2]} : (tensor<2x8x8xf32>) -> tensor<2x8x1xf32>
  %w = "terrace.binary"(%e, %t) {kind = "div"} : (tensor<2x8x8xf32>, tensor<2x8x1xf32>) -> tensor<2x8x8xf32>
  %r = "terrace.matmul"(%w, %v) {packed = false} : (tensor<2x8x8xf32>, tensor<2x8x4xf32>) -> tensor<2x8x4xf32>
  return %r : tensor<2x8x4xf32>
}
}
