// RUN: terrace-opt %s --split-input-file \
// RUN:   --terrace-legalize --terrace-fuse --terrace-tile --terrace-bufferize --terrace-vectorize \
// RUN:   --expand-strided-metadata --lower-affine --lower-runtime-calls | FileCheck %s

// Whatever can fail in the host is followed by a branch to the one exit.
// CHECK-LABEL: llvm.func @terrace_main(
// CHECK-SAME: %[[CALL:[^:]+]]: !llvm.ptr) -> i32
// CHECK: llvm.call @terrace_call_input(%[[CALL]],
// CHECK: cf.cond_br %{{.+}}, ^{{.+}}, ^[[EXIT:bb[0-9]+]]
// CHECK: cf.cond_br %{{.+}}, ^{{.+}}, ^[[REJECT:bb[0-9]+]]
// CHECK: llvm.call @terrace_call_output(%[[CALL]],
// CHECK: cf.cond_br %{{.+}}, ^{{.+}}, ^[[EXIT]]
// CHECK: llvm.mlir.addressof @exp_0
// CHECK: %[[STATUS:.+]] = llvm.call @terrace_call_launch(%[[CALL]],
// CHECK: %[[OK:.+]] = arith.cmpi eq, %[[STATUS]],
// CHECK-NEXT: cf.cond_br %[[OK]], ^{{.+}}, ^[[EXIT]]
// CHECK: ^[[EXIT]]:
// CHECK-NEXT: %[[RESULT:.+]] = llvm.call @terrace_call_status(%[[CALL]])
// CHECK-NEXT: llvm.return %[[RESULT]]
// CHECK: ^[[REJECT]]:
// CHECK: llvm.call @terrace_call_reject(%[[CALL]],
// CHECK-NEXT: cf.br ^[[EXIT]]
func.func @main(%x: tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]> {
  "terrace.require"() {condition = "(2 < n)", message = "too short", values = []} : () -> ()
  %r = "terrace.unary"(%x) {kind = "exp"} : (tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]>
  return %r : tensor<?xf32, ["n"]>
}

// -----

// A kernel loops over a range of tasks. It reports a bad index, and carries on.
// CHECK-LABEL: llvm.func internal @gather_0(
// CHECK-SAME: %[[CALL:[^:]+]]: !llvm.ptr, %{{.+}}: !llvm.ptr, %{{.+}}: i64, %{{.+}}: i64)
// CHECK: scf.for
// CHECK: scf.if
// CHECK: llvm.call @terrace_call_reject(%[[CALL]],
// CHECK-NEXT: }
func.func @main(%x: tensor<9x4xf32>, %i: tensor<2xi64>) -> tensor<2x4xf32> {
  %r = "terrace.gather"(%x, %i) {axis = 0, wrap = false}
    : (tensor<9x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>
  return %r : tensor<2x4xf32>
}

// -----

// CHECK-LABEL: llvm.func @terrace_main(
// CHECK: llvm.call @terrace_call_arena(
// CHECK: %[[ROWS:.+]] = llvm.call @terrace_call_allocate(
// CHECK: %[[ADDRESS:.+]] = llvm.ptrtoint %[[ROWS]]
// CHECK: %[[OK:.+]] = arith.cmpi ne, %[[ADDRESS]],
// CHECK-NEXT: cf.cond_br %[[OK]]
// CHECK: llvm.call @terrace_call_free(
func.func @main(%mask: tensor<8xi1>) -> tensor<1x1xi64> {
  %rows = "terrace.nonzero"(%mask) : (tensor<8xi1>) -> tensor<?x1xi64, ["_0", 1]>
  %sum = "terrace.reduce"(%rows) {kind = "add", axes = [0]}
    : (tensor<?x1xi64, ["_0", 1]>) -> tensor<1x1xi64>
  return %sum : tensor<1x1xi64>
}
