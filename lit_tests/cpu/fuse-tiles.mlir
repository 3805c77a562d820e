// RUN: terrace-opt %s --terrace-legalize --fuse-producers --fuse-tiles | FileCheck %s

// CHECK-LABEL: func @row_sums_stay_with_their_rows(
// CHECK: "reduction"{{.*}}terrace.local
func.func @row_sums_stay_with_their_rows(%x: tensor<64x256xf32>) -> (tensor<64x256xf32>) {
  %sums = "terrace.reduce"(%x) {kind = "add", axes = [1]} : (tensor<64x256xf32>) -> tensor<64x1xf32>
  %r = "terrace.binary"(%x, %sums) {kind = "div"}
    : (tensor<64x256xf32>, tensor<64x1xf32>) -> tensor<64x256xf32>
  return %r : tensor<64x256xf32>
}

// CHECK-LABEL: func @sums_that_are_also_results_are_stored(
// CHECK-NOT: terrace.local
func.func @sums_that_are_also_results_are_stored(%x: tensor<64x256xf32>) -> (tensor<64x256xf32>, tensor<64x1xf32>) {
  %sums = "terrace.reduce"(%x) {kind = "add", axes = [1]} : (tensor<64x256xf32>) -> tensor<64x1xf32>
  %r = "terrace.binary"(%x, %sums) {kind = "div"}
    : (tensor<64x256xf32>, tensor<64x1xf32>) -> tensor<64x256xf32>
  return %r, %sums : tensor<64x256xf32>, tensor<64x1xf32>
}

// CHECK-LABEL: func @small_steps_stay_apart(
// CHECK-NOT: terrace.local
func.func @small_steps_stay_apart(%x: tensor<2x256xf32>) -> (tensor<2x256xf32>) {
  %sums = "terrace.reduce"(%x) {kind = "add", axes = [1]} : (tensor<2x256xf32>) -> tensor<2x1xf32>
  %r = "terrace.binary"(%x, %sums) {kind = "div"}
    : (tensor<2x256xf32>, tensor<2x1xf32>) -> tensor<2x256xf32>
  return %r : tensor<2x256xf32>
}
