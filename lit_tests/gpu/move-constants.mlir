// RUN: terrace-opt %s --split-input-file --terrace-legalize --move-constants | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_table_becomes_a_weight(
// CHECK: "terrace.weight"() {key = "constant"} : () -> tensor<2xf32>
// CHECK-NOT: dense<
// CHECK: return
func.func @a_table_becomes_a_weight(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = "terrace.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %r = "terrace.binary"(%x, %c) {kind = "add"} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}
}
