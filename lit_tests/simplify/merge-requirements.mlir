// RUN: terrace-opt %s --merge-requirements | FileCheck %s

// CHECK-LABEL: func @same_condition_spelled_differently(
// CHECK-NEXT: message = "first"
// CHECK-NEXT: return
func.func @same_condition_spelled_differently(%x: tensor<?x?xf32, ["m", "n"]>)
    -> tensor<?x?xf32, ["m", "n"]> {
  "terrace.require"() {condition = "(m == n)", message = "first", values = []} : () -> ()
  "terrace.require"() {condition = "(n == m)", message = "second", values = []} : () -> ()
  return %x : tensor<?x?xf32, ["m", "n"]>
}

// CHECK-LABEL: func @different_conditions_stay(
// CHECK-NEXT: message = "first"
// CHECK-NEXT: message = "second"
func.func @different_conditions_stay(%x: tensor<?x?xf32, ["m", "n"]>)
    -> tensor<?x?xf32, ["m", "n"]> {
  "terrace.require"() {condition = "(m < n)", message = "first", values = []} : () -> ()
  "terrace.require"() {condition = "(n < m)", message = "second", values = []} : () -> ()
  return %x : tensor<?x?xf32, ["m", "n"]>
}

// CHECK-LABEL: func @check_in_a_branch_does_not_cover_what_follows(
// CHECK: message = "inside"
// CHECK: message = "after"
func.func @check_in_a_branch_does_not_cover_what_follows(%flag: i1) {
  scf.if %flag {
    "terrace.require"() {condition = "(m == n)", message = "inside", values = []} : () -> ()
  }
  "terrace.require"() {condition = "(m == n)", message = "after", values = []} : () -> ()
  return
}
