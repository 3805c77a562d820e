// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --convert-to-buffers --place-weights | FileCheck %s

// CHECK: terrace.weight_layout = [{key = "z", offset = 0 : i64, size = 100 : i64},
// CHECK-SAME: {key = "a", offset = 128 : i64, size = 100 : i64}]
// CHECK-LABEL: func @aligned_in_order_of_first_use(
// CHECK-NEXT: %[[BLOCK:.+]] = "terrace.weights"() : () -> memref<228xi8>
// CHECK: memref.view %[[BLOCK]][%c0
// CHECK: memref.view %[[BLOCK]][%c128
// CHECK: memref.view %[[BLOCK]][%c0
func.func @aligned_in_order_of_first_use() -> tensor<25xf32> {
  %z = "terrace.weight"() {key = "z"} : () -> tensor<25xf32>
  %a = "terrace.weight"() {key = "a"} : () -> tensor<25xf32>
  %z_again = "terrace.weight"() {key = "z"} : () -> tensor<25xf32>
  %sum = "terrace.binary"(%z, %a) {kind = "add"}
    : (tensor<25xf32>, tensor<25xf32>) -> tensor<25xf32>
  %r = "terrace.binary"(%sum, %z_again) {kind = "mul"}
    : (tensor<25xf32>, tensor<25xf32>) -> tensor<25xf32>
  return %r : tensor<25xf32>
}

// -----

// CHECK-NOT: terrace.weight_layout
// CHECK-LABEL: func @no_weights_no_block(
// CHECK-NOT: terrace.weights
func.func @no_weights_no_block(%x: tensor<4xf32>) -> tensor<4xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
