// RUN: terrace-opt %s --unroll-layers | FileCheck %s

// Each copy of the body reads its own weight, and the result of the copy before it.
// CHECK-LABEL: func.func @main(
// CHECK-SAME: %[[X:[^:]+]]:
// CHECK-NEXT: %[[A:.+]] = "terrace.weight"() {key = "a"}
// CHECK-NEXT: %[[FIRST:.+]] = "terrace.binary"(%[[X]], %[[A]])
// CHECK-NEXT: %[[B:.+]] = "terrace.weight"() {key = "b"}
// CHECK-NEXT: %[[SECOND:.+]] = "terrace.binary"(%[[FIRST]], %[[B]])
// CHECK-NEXT: return %[[SECOND]]
func.func @main(%x: tensor<80xf32>) -> tensor<80xf32> {
  %r = "terrace.repeat"(%x) ({
  ^bb0(%h: tensor<80xf32>):
    %w = "terrace.layer_weight"() {keys = ["a", "b"]} : () -> tensor<80xf32>
    %y = "terrace.binary"(%h, %w) {kind = "add"} : (tensor<80xf32>, tensor<80xf32>) -> tensor<80xf32>
    "terrace.yield"(%y) : (tensor<80xf32>) -> ()
  }) {count = 2, names = []} : (tensor<80xf32>) -> tensor<80xf32>
  return %r : tensor<80xf32>
}
