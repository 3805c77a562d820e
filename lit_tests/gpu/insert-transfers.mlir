// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --convert-to-buffers --insert-transfers | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @the_host_reads_only_a_count(
// CHECK: call @nonzero_0(%{{.+}}, %[[COUNT:.+]]) :
// CHECK: "terrace.transfer"(%[[COUNT]], %[[ON_HOST:.+]]) :
// CHECK: memref.load %[[ON_HOST]][
// CHECK-NOT: terrace.transfer
// CHECK: call @nonzero_1(
func.func @the_host_reads_only_a_count(%mask: tensor<9xi1>) -> tensor<?x1xi64, ["_0", 1]> {
  %r = "terrace.nonzero"(%mask) : (tensor<9xi1>) -> tensor<?x1xi64, ["_0", 1]>
  return %r : tensor<?x1xi64, ["_0", 1]>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @nests_need_no_copies(
// CHECK-NOT: terrace.transfer
// CHECK: return
func.func @nests_need_no_copies(%x: tensor<9xf32>) -> tensor<9xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<9xf32>) -> tensor<9xf32>
  return %r : tensor<9xf32>
}
}
