// RUN: terrace-opt %s --split-input-file --convert-to-linalg --compute-scalars | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @the_bound_is_read_once(
// CHECK: tensor.extract %arg0[]
// CHECK: scf.while {{.*}} : (i1, index) -> index
// CHECK-NOT: tensor.extract
// CHECK: return
func.func @the_bound_is_read_once(%x: tensor<i64>) -> tensor<i64> {
  %true = "terrace.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %one = "terrace.constant"() {value = dense<1> : tensor<i64>} : () -> tensor<i64>
  %flag = tensor.extract %true[] : tensor<i1>
  %r = scf.while (%go = %flag, %i = %one) : (i1, tensor<i64>) -> tensor<i64> {
    scf.condition(%go) %i : tensor<i64>
  } do {
  ^bb0(%i: tensor<i64>):
    %next = "terrace.binary"(%i, %i) {kind = "add"} : (tensor<i64>, tensor<i64>) -> tensor<i64>
    %less = "terrace.binary"(%next, %x) {kind = "lt"} : (tensor<i64>, tensor<i64>) -> tensor<i1>
    %more = tensor.extract %less[] : tensor<i1>
    scf.yield %more, %next : i1, tensor<i64>
  }
  return %r : tensor<i64>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @what_can_fail_stays_in_a_kernel(
// CHECK: scf.while {{.*}} : (i1, tensor<i64>) -> tensor<i64>
// CHECK: tensor.extract
func.func @what_can_fail_stays_in_a_kernel(%x: tensor<i64>) -> tensor<i64> {
  %true = "terrace.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %one = "terrace.constant"() {value = dense<1> : tensor<i64>} : () -> tensor<i64>
  %flag = tensor.extract %true[] : tensor<i1>
  %r = scf.while (%go = %flag, %i = %one) : (i1, tensor<i64>) -> tensor<i64> {
    scf.condition(%go) %i : tensor<i64>
  } do {
  ^bb0(%i: tensor<i64>):
    %next = "terrace.binary"(%i, %i) {kind = "div"} : (tensor<i64>, tensor<i64>) -> tensor<i64>
    %less = "terrace.binary"(%next, %x) {kind = "lt"} : (tensor<i64>, tensor<i64>) -> tensor<i1>
    %more = tensor.extract %less[] : tensor<i1>
    scf.yield %more, %next : i1, tensor<i64>
  }
  return %r : tensor<i64>
}
}
