// RUN: terrace-opt %s --merge-reshapes | FileCheck %s

// CHECK-LABEL: func @chain(
// CHECK-SAME: %[[X:[^:]+]]:
// CHECK-NEXT: %[[R:.+]] = "terrace.reshape"(%[[X]]) {{.*}} -> tensor<3x2xf32>
// CHECK-NEXT: return %[[R]]
func.func @chain(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %a = "terrace.reshape"(%x) : (tensor<2x3xf32>) -> tensor<6xf32>
  %b = "terrace.reshape"(%a) : (tensor<6xf32>) -> tensor<3x2xf32>
  return %b : tensor<3x2xf32>
}

// CHECK-LABEL: func @there_and_back(
// CHECK-SAME: %[[X:[^:]+]]:
// CHECK-NEXT: return %[[X]]
func.func @there_and_back(%x: tensor<?x3xf32, ["n", 3]>) -> tensor<?x3xf32, ["n", 3]> {
  %a = "terrace.reshape"(%x) : (tensor<?x3xf32, ["n", 3]>) -> tensor<?xf32, ["3 * n"]>
  %b = "terrace.reshape"(%a) : (tensor<?xf32, ["3 * n"]>) -> tensor<?x3xf32, ["n", 3]>
  return %b : tensor<?x3xf32, ["n", 3]>
}

// CHECK-LABEL: func @transpose_of_unit_axis(
// CHECK-NEXT: "terrace.reshape"
// CHECK-NEXT: return
func.func @transpose_of_unit_axis(%x: tensor<1x3xf32>) -> tensor<3x1xf32> {
  %t = "terrace.transpose"(%x) {permutation = [1, 0]} : (tensor<1x3xf32>) -> tensor<3x1xf32>
  return %t : tensor<3x1xf32>
}

// CHECK-LABEL: func @transpose_of_symbolic_axis_stays(
// CHECK-NEXT: "terrace.transpose"
func.func @transpose_of_symbolic_axis_stays(%x: tensor<?x3xf32, ["n", 3]>)
    -> tensor<3x?xf32, [3, "n"]> {
  %t = "terrace.transpose"(%x) {permutation = [1, 0]}
    : (tensor<?x3xf32, ["n", 3]>) -> tensor<3x?xf32, [3, "n"]>
  return %t : tensor<3x?xf32, [3, "n"]>
}
