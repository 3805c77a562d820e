// RUN: terrace-opt %s --terrace-legalize --terrace-fuse --terrace-tile --convert-to-buffers --place-state | FileCheck %s

module attributes {terrace.states = [{axis = 0, bytes = 256, dtype = "float32", key = "c", length = "", offset = 0, shape = [16, 4], start = ""}]} {
// CHECK-LABEL: func @rows_change_in_place(
// CHECK: "terrace.states"
// CHECK-NOT: terrace.copy
// CHECK: "terrace.change"
// CHECK-NOT: terrace.copy
// CHECK: call @replace
// CHECK-NOT: terrace.copy
// CHECK: return
func.func @rows_change_in_place(%rows: tensor<1x4xf32>, %i: tensor<1xi64>) {
  %c = "terrace.state"() {key = "c"} : () -> tensor<16x4xf32>
  %new = "terrace.scatter"(%c, %i, %rows) {kind = "replace", wrap = false}
    : (tensor<16x4xf32>, tensor<1xi64>, tensor<1x4xf32>) -> tensor<16x4xf32>
  "terrace.assign"(%c, %new) : (tensor<16x4xf32>, tensor<16x4xf32>) -> ()
  return
}
}
