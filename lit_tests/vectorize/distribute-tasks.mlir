// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --terrace-bufferize \
// RUN:   --distribute-tasks | FileCheck %s

// CHECK-LABEL: func @call_becomes_launch(
// CHECK: %[[TASKS:.+]] = arith.constant 32 : index
// CHECK-NEXT: "terrace.launch"(%[[TASKS]])
// CHECK-NEXT: ^bb0(%[[TASK:[^:]+]]: index):
// CHECK-NEXT: call @neg_0({{.*}}, %[[TASK]])
// CHECK: func private @neg_0({{.*}}, %[[NUMBER:[^:]+]]: index)
// CHECK-NOT: scf.forall
// CHECK: %[[START:.+]] = affine.apply #{{.+}}(%[[NUMBER]])
// CHECK: memref.subview %{{.+}}[%[[START]]]
func.func @call_becomes_launch(%x: tensor<1048576xf32>) -> tensor<1048576xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<1048576xf32>) -> tensor<1048576xf32>
  return %r : tensor<1048576xf32>
}

// -----

// CHECK-LABEL: func @host_counts_symbolic_tasks(
// CHECK: %[[OUT:.+]] = "terrace.output"
// CHECK: %[[N:.+]] = memref.dim %[[OUT]]
// CHECK: %[[TASKS:.+]] = affine.apply #{{.+}}(%[[N]])
// CHECK: "terrace.launch"(%[[TASKS]])
func.func @host_counts_symbolic_tasks(%x: tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]>
  return %r : tensor<?xf32, ["n"]>
}
