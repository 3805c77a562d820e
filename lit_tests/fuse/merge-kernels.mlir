// RUN: terrace-opt %s --split-input-file --mlir-print-debuginfo \
// RUN:   --terrace-legalize --outline-kernels --merge-kernels | FileCheck %s

// CHECK: #[[$FIRST:loc[0-9]*]] = loc("first")
// CHECK-LABEL: func @identical_kernels_merge(
// CHECK: call @exp_0({{.*}} loc(#[[$FIRST]])
// CHECK: call @exp_0({{.*}} loc(#[[SECOND:loc[0-9]*]])
// CHECK: func private @exp_0(
// CHECK-NOT: func private
// CHECK: #[[SECOND]] = loc("second")
func.func @identical_kernels_merge(%x: tensor<4xf32>, %y: tensor<4xf32>)
    -> (tensor<4xf32>, tensor<4xf32>) {
  %a = "terrace.unary"(%x) {kind = "exp"} : (tensor<4xf32>) -> tensor<4xf32> loc("first")
  %b = "terrace.unary"(%y) {kind = "exp"} : (tensor<4xf32>) -> tensor<4xf32> loc("second")
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK-LABEL: func @different_shapes_stay(
// CHECK: call @exp_0(
// CHECK: call @exp_1(
func.func @different_shapes_stay(%x: tensor<4xf32>, %y: tensor<5xf32>)
    -> (tensor<4xf32>, tensor<5xf32>) {
  %a = "terrace.unary"(%x) {kind = "exp"} : (tensor<4xf32>) -> tensor<4xf32>
  %b = "terrace.unary"(%y) {kind = "exp"} : (tensor<5xf32>) -> tensor<5xf32>
  return %a, %b : tensor<4xf32>, tensor<5xf32>
}

// -----

// CHECK-LABEL: func @different_bodies_stay(
// CHECK: call @exp_0(
// CHECK: call @neg_1(
func.func @different_bodies_stay(%x: tensor<4xf32>, %y: tensor<4xf32>)
    -> (tensor<4xf32>, tensor<4xf32>) {
  %a = "terrace.unary"(%x) {kind = "exp"} : (tensor<4xf32>) -> tensor<4xf32>
  %b = "terrace.unary"(%y) {kind = "neg"} : (tensor<4xf32>) -> tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}
