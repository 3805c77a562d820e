// RUN: terrace-opt %s --fold-constants --pack-small-weights | FileCheck %s

// CHECK-LABEL: func @rows_share_bytes(
// CHECK: "terrace.unpack"{{.*}}axis = 0{{.*}} (tensor<5x16xui8>) -> tensor<9x16xi4>
func.func @rows_share_bytes() -> tensor<9x16xi4> {
  %one = "terrace.constant"() {value = dense<3> : tensor<1x1xui8>} : () -> tensor<1x1xi4>
  %r = "terrace.broadcast"(%one)
    : (tensor<1x1xi4>) -> tensor<9x16xi4>
  return %r : tensor<9x16xi4>
}
