// RUN: terrace-opt %s --convert-to-linalg --isolate-results | FileCheck %s

// CHECK-LABEL: func @returned_input_is_copied(
// CHECK: %[[COPY:.+]] = linalg.generic {{.*}}"copy"
// CHECK: return %[[COPY]]
func.func @returned_input_is_copied(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// CHECK-LABEL: func @computed_result_is_not_copied(
// CHECK-NOT: "copy"
// CHECK: return
func.func @computed_result_is_not_copied(%x: tensor<4xf32>) -> tensor<4xf32> {
  %r = "terrace.unary"(%x) {kind = "exp"} : (tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: func @result_returned_twice_is_copied_once(
// CHECK: %[[R:.+]] = linalg.generic {{.*}}"exp"
// CHECK: %[[COPY:.+]] = linalg.generic {{.*}}ins(%[[R]] {{.*}}"copy"
// CHECK: return %[[R]], %[[COPY]]
func.func @result_returned_twice_is_copied_once(%x: tensor<4xf32>)
    -> (tensor<4xf32>, tensor<4xf32>) {
  %r = "terrace.unary"(%x) {kind = "exp"} : (tensor<4xf32>) -> tensor<4xf32>
  return %r, %r : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: func @loop_owns_what_it_carries(
// CHECK: %[[COPY:.+]] = linalg.generic {{.*}}"copy"
// CHECK: scf.while {{.*}} = %[[COPY]])
// CHECK: %[[NEXT:.+]] = linalg.generic {{.*}}"exp"
// CHECK: scf.yield %{{.+}}, %[[NEXT]]
func.func @loop_owns_what_it_carries(%x: tensor<4xf32>, %go: tensor<i1>) -> tensor<4xf32> {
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
