// RUN: terrace-opt %s --split-input-file --verify-diagnostics --convert-to-linalg | FileCheck %s

// CHECK: #[[$HALF:.+]] = affine_map<(d0) -> (d0 floordiv 2)>
// CHECK-LABEL: func @symbols_become_index_values(
// CHECK-SAME: %[[X:[^:]+]]: tensor<?xf32>) -> tensor<?xf32>
// CHECK: %[[N:.+]] = tensor.dim {{.*}}%[[X]]
// CHECK: %[[COUNT:.+]] = affine.apply #[[$HALF]](%[[N]])
// CHECK: tensor.empty(%[[COUNT]])
func.func @symbols_become_index_values(%x: tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n // 2"]> {
  %r = "terrace.slice"(%x) {starts = [0], steps = [2]}
    : (tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n // 2"]>
  return %r : tensor<?xf32, ["n // 2"]>
}

// CHECK-LABEL: func @repeated_symbol_is_checked(
// CHECK: %[[SAME:.+]] = arith.cmpi eq
// CHECK-NEXT: "terrace.check"(%[[SAME]], {{.*}}dimension 0 of input 'arg1' is {}, but 'n'
func.func @repeated_symbol_is_checked(%x: tensor<?xf32, ["n"]>, %y: tensor<?xf32, ["n"]>)
    -> tensor<?xf32, ["n"]> {
  return %x : tensor<?xf32, ["n"]>
}

// CHECK-LABEL: func @distinct_symbols_are_not_checked(
// CHECK-NOT: terrace.check
// CHECK: return
func.func @distinct_symbols_are_not_checked(%x: tensor<?xf32, ["n"]>, %y: tensor<?xf32, ["m"]>)
    -> tensor<?xf32, ["n"]> {
  return %x : tensor<?xf32, ["n"]>
}

// CHECK-LABEL: func @check_is_hoisted_to_entry(
// CHECK-NOT: linalg.generic
// CHECK: "terrace.check"{{.*}}too short
// CHECK: linalg.generic
func.func @check_is_hoisted_to_entry(%x: tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]> {
  %r = "terrace.unary"(%x) {kind = "exp"} : (tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]>
  "terrace.require"() {condition = "(2 < n)", message = "too short", values = []} : () -> ()
  return %r : tensor<?xf32, ["n"]>
}

// CHECK-LABEL: func @check_stays_in_its_branch(
// CHECK-NOT: terrace.check
// CHECK: scf.if
// CHECK: "terrace.check"{{.*}}too short
// CHECK: else
func.func @check_stays_in_its_branch(%x: tensor<?xf32, ["n"]>, %go: tensor<i1>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %flag = tensor.extract %go[] : tensor<i1>
  %r = scf.if %flag -> tensor<4xf32> {
    "terrace.require"() {condition = "(2 < n)", message = "too short", values = []} : () -> ()
    scf.yield %y : tensor<4xf32>
  } else {
    scf.yield %y : tensor<4xf32>
  }
  return %r : tensor<4xf32>
}

// CHECK-LABEL: func @signedness_moves_into_ops(
// CHECK-SAME: tensor<4xi8>) -> tensor<4xi8>
// CHECK: arith.cmpi ult
func.func @signedness_moves_into_ops(%x: tensor<4xui8>, %y: tensor<4xui8>) -> tensor<4xi1> {
  %r = "terrace.binary"(%x, %y) {kind = "lt"} : (tensor<4xui8>, tensor<4xui8>) -> tensor<4xi1>
  return %r : tensor<4xi1>
}

// CHECK-LABEL: func @gather_never_reads_out_of_range(
// CHECK: %[[INSIDE:.+]] = arith.cmpi ult, %[[I:[^,]+]],
// CHECK: "terrace.check"(%[[INSIDE]], %[[I]],
// CHECK: %[[SAFE:.+]] = arith.select %[[INSIDE]], %[[I]],
// CHECK: tensor.extract %{{.+}}[%[[SAFE]],
func.func @gather_never_reads_out_of_range(%x: tensor<9x4xf32>, %i: tensor<2xi64>)
    -> tensor<2x4xf32> {
  %r = "terrace.gather"(%x, %i) {axis = 0, wrap = false}
    : (tensor<9x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>
  return %r : tensor<2x4xf32>
}

// -----

// expected-error {{the symbol m is used, but is not the size of any tensor}}
func.func @unbound_symbol(%x: tensor<1xf32>) -> tensor<?xf32, ["m"]> {
  %r = "terrace.broadcast"(%x) : (tensor<1xf32>) -> tensor<?xf32, ["m"]>
  return %r : tensor<?xf32, ["m"]>
}

// -----

// CHECK-LABEL: func @a_contraction_keeps_its_description(
// CHECK: "terrace.contract"{{.*}}{bound = 0 : i64, group = 4 : i64, left_type = f16, loops = ["m", "m", "m", "n", "k", "k", "k"], panel = 0 : i64, right_type = f16, terms = 1 : i64} : (f16, f16, f32) -> f32
func.func @a_contraction_keeps_its_description(%x: tensor<1x8x8x8xf16>, %w: tensor<3x3x4x8xf16>) -> tensor<1x8x8x8xf16> {
  %fill = "terrace.constant"() {value = dense<0.0> : tensor<f16>} : () -> tensor<f16>
  %p = "terrace.pad"(%x, %fill) {low = [0, 1, 1, 0], high = [0, 1, 1, 0], mode = "constant"}
    : (tensor<1x8x8x8xf16>, tensor<f16>) -> tensor<1x10x10x8xf16>
  %r = "terrace.conv"(%p, %w) {strides = [1, 1], dilations = [1, 1], groups = 2, packed = false}
    : (tensor<1x10x10x8xf16>, tensor<3x3x4x8xf16>) -> tensor<1x8x8x8xf16>
  return %r : tensor<1x8x8x8xf16>
}
