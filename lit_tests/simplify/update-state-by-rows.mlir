// RUN: terrace-opt %s --update-state-by-rows | FileCheck %s

module attributes {terrace.states = [{axis = 0, bytes = 256, dtype = "float32", key = "c", length = "", offset = 0, shape = [2, 8, 4], start = ""}]} {
// CHECK-LABEL: func @the_state_is_not_transposed(
// CHECK: %[[STATE:.+]] = "terrace.state"
// CHECK-NOT: "terrace.transpose"(%[[STATE]])
// CHECK: "terrace.scatter"{{.*}} -> tensor<16x4xf32>
func.func @the_state_is_not_transposed(%rows: tensor<1x2x4xf32>, %i: tensor<1xi64>) {
  %c = "terrace.state"() {key = "c"} : () -> tensor<2x8x4xf32>
  %t = "terrace.transpose"(%c) {permutation = [1, 0, 2]} : (tensor<2x8x4xf32>) -> tensor<8x2x4xf32>
  %s = "terrace.scatter"(%t, %i, %rows) {kind = "replace", wrap = false}
    : (tensor<8x2x4xf32>, tensor<1xi64>, tensor<1x2x4xf32>) -> tensor<8x2x4xf32>
  %new = "terrace.transpose"(%s) {permutation = [1, 0, 2]} : (tensor<8x2x4xf32>) -> tensor<2x8x4xf32>
  "terrace.assign"(%c, %new) : (tensor<2x8x4xf32>, tensor<2x8x4xf32>) -> ()
  return
}
}
