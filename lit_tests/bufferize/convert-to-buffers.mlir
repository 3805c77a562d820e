// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --convert-to-buffers | FileCheck %s

// CHECK-LABEL: func @result_goes_to_the_callers_buffer(
// CHECK-SAME: %[[X:[^:]+]]: memref<4x4xf32>) {
// CHECK: %[[TEMP:.+]] = "terrace.alloc"
// CHECK: call @{{.+}}(%[[X]], %[[TEMP]])
// CHECK: %[[OUT:.+]] = "terrace.output"() {position = 0
// CHECK: call @{{.+}}(%[[TEMP]], %[[OUT]]) : {{.*}} -> ()
// CHECK-NOT: memref.copy
func.func @result_goes_to_the_callers_buffer(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = "terrace.matmul"(%x, %x) {packed = false}
    : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %b = "terrace.matmul"(%a, %a) {packed = false}
    : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %b : tensor<4x4xf32>
}

// -----

// CHECK-LABEL: func @concat_needs_no_other_buffer(
// CHECK-NEXT: %[[OUT:.+]] = "terrace.output"
// CHECK-NEXT: call @{{.+}}(%{{.+}}, %[[OUT]])
// CHECK-NEXT: call @{{.+}}(%{{.+}}, %[[OUT]])
// CHECK-NOT: {{memref.alloc|memref.copy}}
func.func @concat_needs_no_other_buffer(%x: tensor<2x4xf32>, %y: tensor<3x4xf32>)
    -> tensor<5x4xf32> {
  %a = "terrace.unary"(%x) {kind = "exp"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %joined = "terrace.concat"(%a, %y) {axis = 0}
    : (tensor<2x4xf32>, tensor<3x4xf32>) -> tensor<5x4xf32>
  return %joined : tensor<5x4xf32>
}

// -----

// CHECK-LABEL: func @reshaped_result_moves_nothing(
// CHECK: %[[OUT:.+]] = "terrace.output"{{.*}} -> memref<6xf32>
// CHECK: %[[VIEW:.+]] = memref.reinterpret_cast %[[OUT]] {{.*}} to memref<2x3xf32>
// CHECK: call @{{.+}}(%{{.+}}, %[[VIEW]])
// CHECK-NOT: call
func.func @reshaped_result_moves_nothing(%x: tensor<2x3xf32>) -> tensor<6xf32> {
  %a = "terrace.unary"(%x) {kind = "exp"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %flat = "terrace.reshape"(%a) : (tensor<2x3xf32>) -> tensor<6xf32>
  return %flat : tensor<6xf32>
}

// -----

// CHECK-LABEL: func @small_constant_is_a_global(
// CHECK: memref.get_global @[[NAME:[^ ]+]] :
// CHECK: memref.global "private" constant @[[NAME]] : memref<2xi64> = dense<[1, 2]>
func.func @small_constant_is_a_global(%x: tensor<2xi64>) -> tensor<2xi64> {
  %c = "terrace.constant"() {value = dense<[1, 2]> : tensor<2xi64>} : () -> tensor<2xi64>
  %r = "terrace.binary"(%x, %c) {kind = "add"} : (tensor<2xi64>, tensor<2xi64>) -> tensor<2xi64>
  return %r : tensor<2xi64>
}
