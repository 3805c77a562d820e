// RUN: terrace-opt %s --stabilize-log-sums | FileCheck %s

// CHECK-LABEL: func.func @shifted_by_its_own_largest
// CHECK: %[[LOG:.*]] = "terrace.unary"(%{{.*}}) {kind = "log1p"}
// CHECK-NEXT: return %[[LOG]]
func.func @shifted_by_its_own_largest(%x: tensor<2x3xf32>) -> tensor<2x1xf32> {
  %max = "terrace.reduce"(%x) {kind = "max", axes = [1]} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  %shifted = "terrace.binary"(%x, %max) {kind = "sub"} : (tensor<2x3xf32>, tensor<2x1xf32>) -> tensor<2x3xf32>
  %terms = "terrace.unary"(%shifted) {kind = "exp"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %sum = "terrace.reduce"(%terms) {kind = "add", axes = [1]} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  %log = "terrace.unary"(%sum) {kind = "log"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  return %log : tensor<2x1xf32>
}

// CHECK-LABEL: func.func @shifted_along_another_axis
// CHECK: %[[LOG:.*]] = "terrace.unary"(%{{.*}}) {kind = "log"}
// CHECK-NEXT: return %[[LOG]]
func.func @shifted_along_another_axis(%x: tensor<2x3xf32>) -> tensor<2x1xf32> {
  %max = "terrace.reduce"(%x) {kind = "max", axes = [0]} : (tensor<2x3xf32>) -> tensor<1x3xf32>
  %shifted = "terrace.binary"(%x, %max) {kind = "sub"} : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %terms = "terrace.unary"(%shifted) {kind = "exp"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %sum = "terrace.reduce"(%terms) {kind = "add", axes = [1]} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  %log = "terrace.unary"(%sum) {kind = "log"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  return %log : tensor<2x1xf32>
}
