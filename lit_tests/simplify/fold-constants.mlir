// RUN: terrace-opt %s --fold-constants | FileCheck %s

// CHECK-LABEL: func @chain(
// CHECK-NEXT: %[[R:.+]] = "terrace.constant"() {value = dense<[-4, -9]>
// CHECK-NEXT: return %[[R]]
func.func @chain() -> tensor<2xi64> {
  %c = "terrace.constant"() {value = dense<[2, 3]> : tensor<2xi64>} : () -> tensor<2xi64>
  %square = "terrace.binary"(%c, %c) {kind = "mul"}
    : (tensor<2xi64>, tensor<2xi64>) -> tensor<2xi64>
  %r = "terrace.unary"(%square) {kind = "neg"} : (tensor<2xi64>) -> tensor<2xi64>
  return %r : tensor<2xi64>
}

// CHECK-LABEL: func @unknown_operand_stays(
// CHECK: "terrace.binary"
func.func @unknown_operand_stays(%x: tensor<2xi64>) -> tensor<2xi64> {
  %c = "terrace.constant"() {value = dense<[2, 3]> : tensor<2xi64>} : () -> tensor<2xi64>
  %r = "terrace.binary"(%c, %x) {kind = "mul"} : (tensor<2xi64>, tensor<2xi64>) -> tensor<2xi64>
  return %r : tensor<2xi64>
}

// CHECK-LABEL: func @division_rounds_toward_zero(
// CHECK-NEXT: dense<[-3, 3]>
func.func @division_rounds_toward_zero() -> tensor<2xi64> {
  %a = "terrace.constant"() {value = dense<[-7, 7]> : tensor<2xi64>} : () -> tensor<2xi64>
  %b = "terrace.constant"() {value = dense<2> : tensor<i64>} : () -> tensor<i64>
  %r = "terrace.binary"(%a, %b) {kind = "div"} : (tensor<2xi64>, tensor<i64>) -> tensor<2xi64>
  return %r : tensor<2xi64>
}

// CHECK-LABEL: func @division_by_zero_is_left_to_fail_at_run_time(
// CHECK: "terrace.binary"
func.func @division_by_zero_is_left_to_fail_at_run_time() -> tensor<2xi64> {
  %a = "terrace.constant"() {value = dense<[-7, 7]> : tensor<2xi64>} : () -> tensor<2xi64>
  %b = "terrace.constant"() {value = dense<0> : tensor<i64>} : () -> tensor<i64>
  %r = "terrace.binary"(%a, %b) {kind = "div"} : (tensor<2xi64>, tensor<i64>) -> tensor<2xi64>
  return %r : tensor<2xi64>
}

// CHECK-LABEL: func @small_broadcast(
// CHECK-NEXT: dense<7> : tensor<4xi64>
func.func @small_broadcast() -> tensor<4xi64> {
  %c = "terrace.constant"() {value = dense<7> : tensor<1xi64>} : () -> tensor<1xi64>
  %r = "terrace.broadcast"(%c) : (tensor<1xi64>) -> tensor<4xi64>
  return %r : tensor<4xi64>
}

// CHECK-LABEL: func @large_broadcast_stays(
// CHECK: "terrace.broadcast"
func.func @large_broadcast_stays() -> tensor<1000000xi64> {
  %c = "terrace.constant"() {value = dense<7> : tensor<1xi64>} : () -> tensor<1xi64>
  %r = "terrace.broadcast"(%c) : (tensor<1xi64>) -> tensor<1000000xi64>
  return %r : tensor<1000000xi64>
}
