// RUN: terrace-opt %s --terrace-legalize --fuse-producers | FileCheck %s

// CHECK-LABEL: func @chain(
// CHECK: linalg.generic
// CHECK-NEXT: ^bb0
// CHECK-NEXT: %[[ROOT:.+]] = math.sqrt
// CHECK-NEXT: arith.negf %[[ROOT]]
// CHECK-NOT: linalg.generic
func.func @chain(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = "terrace.unary"(%x) {kind = "sqrt"} : (tensor<4xf32>) -> tensor<4xf32>
  %b = "terrace.unary"(%a) {kind = "neg"} : (tensor<4xf32>) -> tensor<4xf32>
  return %b : tensor<4xf32>
}

// CHECK-LABEL: func @value_with_two_users_is_kept(
// CHECK: %[[A:.+]] = linalg.generic {{.*}}label = "sqrt"
// CHECK: %[[B:.+]] = linalg.generic {{.*}}ins(%[[A]] {{.*}}label = "neg"
// CHECK: return %[[A]], %[[B]]
func.func @value_with_two_users_is_kept(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %a = "terrace.unary"(%x) {kind = "sqrt"} : (tensor<4xf32>) -> tensor<4xf32>
  %b = "terrace.unary"(%a) {kind = "neg"} : (tensor<4xf32>) -> tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: func @diamond_computes_its_source_once(
// CHECK: %[[ROOT:.+]] = math.sqrt
// CHECK-NEXT: %[[NEG:.+]] = arith.negf %[[ROOT]]
// CHECK-NEXT: arith.mulf %[[ROOT]], %[[NEG]]
func.func @diamond_computes_its_source_once(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = "terrace.unary"(%x) {kind = "sqrt"} : (tensor<4xf32>) -> tensor<4xf32>
  %b = "terrace.unary"(%a) {kind = "neg"} : (tensor<4xf32>) -> tensor<4xf32>
  %c = "terrace.binary"(%a, %b) {kind = "mul"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %c : tensor<4xf32>
}

// CHECK-LABEL: func @arithmetic_is_not_repeated_for_a_broadcast(
// CHECK: label = "sqrt"
// CHECK: label = "add"
func.func @arithmetic_is_not_repeated_for_a_broadcast(%x: tensor<8x4xf32>, %row: tensor<1x4xf32>)
    -> tensor<8x4xf32> {
  %a = "terrace.unary"(%row) {kind = "sqrt"} : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %b = "terrace.binary"(%x, %a) {kind = "add"}
    : (tensor<8x4xf32>, tensor<1x4xf32>) -> tensor<8x4xf32>
  return %b : tensor<8x4xf32>
}

// CHECK-LABEL: func @movement_is_repeated_for_a_broadcast(
// CHECK: label = "transpose_add"
func.func @movement_is_repeated_for_a_broadcast(%x: tensor<8x4xf32>, %column: tensor<4x1xf32>)
    -> tensor<8x4xf32> {
  %a = "terrace.transpose"(%column) {permutation = [1, 0]} : (tensor<4x1xf32>) -> tensor<1x4xf32>
  %b = "terrace.binary"(%x, %a) {kind = "add"}
    : (tensor<8x4xf32>, tensor<1x4xf32>) -> tensor<8x4xf32>
  return %b : tensor<8x4xf32>
}

// CHECK-LABEL: func @into_a_reduction(
// CHECK: label = "sqrt_add"
func.func @into_a_reduction(%x: tensor<8x4xf32>) -> tensor<8x1xf32> {
  %a = "terrace.unary"(%x) {kind = "sqrt"} : (tensor<8x4xf32>) -> tensor<8x4xf32>
  %b = "terrace.reduce"(%a) {kind = "add", axes = [1]} : (tensor<8x4xf32>) -> tensor<8x1xf32>
  return %b : tensor<8x1xf32>
}

// CHECK-LABEL: func @not_into_a_contraction(
// CHECK: label = "sqrt"
// CHECK: label = "matmul"
func.func @not_into_a_contraction(%x: tensor<8x4xf32>, %w: tensor<1x4x16xf32>) -> tensor<8x16xf32> {
  %a = "terrace.unary"(%x) {kind = "sqrt"} : (tensor<8x4xf32>) -> tensor<8x4xf32>
  %b = "terrace.matmul"(%a, %w) {packed = true}
    : (tensor<8x4xf32>, tensor<1x4x16xf32>) -> tensor<8x16xf32>
  return %b : tensor<8x16xf32>
}
