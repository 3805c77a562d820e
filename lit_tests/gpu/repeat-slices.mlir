// RUN: terrace-opt %s --split-input-file --repeat-slices | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @one_for_each_map(
// CHECK-COUNT-2: "terrace.slice"
func.func @one_for_each_map(%x: tensor<24xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %s = "terrace.slice"(%x) {starts = [8], steps = [1]} : (tensor<24xf32>) -> tensor<8xf32>
  %a = "terrace.unary"(%s) {kind = "exp"} : (tensor<8xf32>) -> tensor<8xf32>
  %b = "terrace.unary"(%s) {kind = "neg"} : (tensor<8xf32>) -> tensor<8xf32>
  return %a, %b : tensor<8xf32>, tensor<8xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @one_that_is_stored_anyway(
// CHECK: "terrace.slice"
// CHECK-NEXT: "terrace.unary"
func.func @one_that_is_stored_anyway(%x: tensor<24xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %s = "terrace.slice"(%x) {starts = [8], steps = [1]} : (tensor<24xf32>) -> tensor<8xf32>
  %a = "terrace.unary"(%s) {kind = "exp"} : (tensor<8xf32>) -> tensor<8xf32>
  return %a, %s : tensor<8xf32>, tensor<8xf32>
}
}
