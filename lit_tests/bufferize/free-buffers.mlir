// RUN: terrace-opt %s --terrace-legalize --terrace-fuse --terrace-tile --convert-to-buffers --plan-arena --free-buffers | FileCheck %s

// CHECK-LABEL: func @freed_after_last_use(
// CHECK: %[[ROWS:.+]] = "terrace.alloc"
// CHECK-NOT: terrace.free
// CHECK: call @add_{{[0-9]+}}(%[[ROWS]],
// CHECK-NEXT: "terrace.free"(%[[ROWS]])
// CHECK-NEXT: return
func.func @freed_after_last_use(%mask: tensor<8xi1>) -> tensor<1x1xi64> {
  %rows = "terrace.nonzero"(%mask) : (tensor<8xi1>) -> tensor<?x1xi64, ["_0", 1]>
  %sum = "terrace.reduce"(%rows) {kind = "add", axes = [0]}
    : (tensor<?x1xi64, ["_0", 1]>) -> tensor<1x1xi64>
  return %sum : tensor<1x1xi64>
}

// CHECK-LABEL: func @arena_and_outputs_are_not_freed(
// CHECK-NOT: terrace.free
// CHECK: return
func.func @arena_and_outputs_are_not_freed(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = "terrace.matmul"(%x, %x) {packed = false}
    : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %b = "terrace.matmul"(%a, %a) {packed = false}
    : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %b : tensor<4x4xf32>
}

// CHECK-LABEL: func @loop_frees_what_it_is_given(
// CHECK-NOT: terrace.free
// CHECK: %[[LAST:.+]] = scf.while
// CHECK-NOT: terrace.free
// CHECK: ^bb0(%[[NOW:[^:]+]]: memref
// CHECK: call @exp_{{[0-9]+}}(%[[NOW]], %[[NEXT:[^)]+]])
// CHECK-NEXT: "terrace.free"(%[[NOW]])
// CHECK-NOT: terrace.free
// CHECK: scf.yield %{{.+}}, %[[NEXT]]
// CHECK: call @{{.+}}(%[[LAST]],
// CHECK-NEXT: "terrace.free"(%[[LAST]])
// CHECK-NEXT: return
func.func @loop_frees_what_it_is_given(%x: tensor<4xf32>, %go: tensor<i1>) -> tensor<4xf32> {
  %flag = tensor.extract %go[] : tensor<i1>
  %last = scf.while (%more = %flag, %now = %x) : (i1, tensor<4xf32>) -> tensor<4xf32> {
    scf.condition(%more) %now : tensor<4xf32>
  } do {
  ^bb0(%now: tensor<4xf32>):
    %next = "terrace.unary"(%now) {kind = "exp"} : (tensor<4xf32>) -> tensor<4xf32>
    %again = tensor.extract %go[] : tensor<i1>
    scf.yield %again, %next : i1, tensor<4xf32>
  }
  return %last : tensor<4xf32>
}
