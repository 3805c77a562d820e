// RUN: terrace-opt %s --share-concats | FileCheck %s

// CHECK-LABEL: func @growing_list(
// CHECK-NEXT: %[[TWO:.+]] = "terrace.concat"
// CHECK-NEXT: "terrace.concat"(%[[TWO]],
// CHECK-NEXT: return
func.func @growing_list(%a: tensor<2xf32>, %b: tensor<2xf32>) -> (tensor<4xf32>, tensor<6xf32>) {
  %two = "terrace.concat"(%a, %b) {axis = 0} : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %inner = "terrace.concat"(%a, %b) {axis = 0} : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %three = "terrace.concat"(%inner, %a) {axis = 0} : (tensor<4xf32>, tensor<2xf32>) -> tensor<6xf32>
  return %two, %three : tensor<4xf32>, tensor<6xf32>
}

// CHECK-LABEL: func @other_order(
// CHECK-COUNT-3: terrace.concat
func.func @other_order(%a: tensor<2xf32>, %b: tensor<2xf32>) -> (tensor<4xf32>, tensor<6xf32>) {
  %two = "terrace.concat"(%a, %b) {axis = 0} : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %inner = "terrace.concat"(%b, %a) {axis = 0} : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %three = "terrace.concat"(%inner, %a) {axis = 0} : (tensor<4xf32>, tensor<2xf32>) -> tensor<6xf32>
  return %two, %three : tensor<4xf32>, tensor<6xf32>
}
