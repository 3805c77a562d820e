// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --terrace-bufferize \
// RUN:   --distribute-tasks --build-register-tiles --cse | FileCheck %s

// CHECK-LABEL: func @totals_stay_in_registers(
// CHECK: %[[TOTALS:[0-9]+]]:2 = affine.for %{{.+}} = 0 to 32
// CHECK-SAME: iter_args(%[[ROW0:[^ ]+]] = %{{[^,]+}}, %[[ROW1:[^ ]+]] =
// CHECK: %[[PANEL:.+]] = vector.load {{.*}}vector<16xf32>
// CHECK: %[[NEXT0:.+]] = vector.fma %{{.+}}, %[[PANEL]], %[[ROW0]]
// CHECK: %[[NEXT1:.+]] = vector.fma %{{.+}}, %[[PANEL]], %[[ROW1]]
// CHECK-NEXT: affine.yield %[[NEXT0]], %[[NEXT1]]
// CHECK-NOT: store
// CHECK: %[[OUT0:.+]] = arith.negf %[[TOTALS]]#0
// CHECK: %[[OUT1:.+]] = arith.negf %[[TOTALS]]#1
// CHECK: vector.store %[[OUT0]]
// CHECK: vector.store %[[OUT1]]
func.func @totals_stay_in_registers(%x: tensor<2x32xf32>, %w: tensor<1x32x16xf32>)
    -> tensor<2x16xf32> {
  %product = "terrace.matmul"(%x, %w) {packed = true}
    : (tensor<2x32xf32>, tensor<1x32x16xf32>) -> tensor<2x16xf32>
  %r = "terrace.unary"(%product) {kind = "neg"} : (tensor<2x16xf32>) -> tensor<2x16xf32>
  return %r : tensor<2x16xf32>
}

// -----

// CHECK-LABEL: func @remainder_is_masked(
// CHECK: affine.for %{{.+}} = 0 to 4 {
// CHECK: vector.store
// CHECK: %[[MASK:.+]] = vector.create_mask %c3 : vector<4xi1>
// CHECK: vector.maskedload %{{.+}}[%c32], %[[MASK]]
// CHECK: vector.store {{.*}}[%c32] : {{.*}}vector<3xf32>
func.func @remainder_is_masked(%x: tensor<35xf32>) -> tensor<35xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<35xf32>) -> tensor<35xf32>
  return %r : tensor<35xf32>
}

// -----

// CHECK-LABEL: func @whole_vectors_need_no_mask(
// CHECK-NOT: create_mask
// CHECK: affine.for %{{.+}} = 0 to 4 {
// CHECK-NOT: create_mask
// CHECK: return
func.func @whole_vectors_need_no_mask(%x: tensor<32xf32>) -> tensor<32xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<32xf32>) -> tensor<32xf32>
  return %r : tensor<32xf32>
}

// -----

// CHECK-LABEL: func @contiguous_loops_coalesce(
// CHECK: affine.for %{{.+}} = 0 to 5 {
// CHECK-NOT: {{affine.for|create_mask}}
// CHECK: return
func.func @contiguous_loops_coalesce(%x: tensor<8x5xf32>) -> tensor<8x5xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<8x5xf32>) -> tensor<8x5xf32>
  return %r : tensor<8x5xf32>
}

// -----

// CHECK-LABEL: func @symbolic_remainder_is_guarded(
// CHECK: affine.for
// CHECK: %[[ANY:.+]] = arith.cmpi ne, %[[LEFT:[^,]+]],
// CHECK: scf.if %[[ANY]]
// CHECK: vector.create_mask %[[LEFT]]
func.func @symbolic_remainder_is_guarded(%x: tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]>
  return %r : tensor<?xf32, ["n"]>
}

// -----

// CHECK-LABEL: func @masked_lanes_keep_their_totals(
// CHECK: %[[PARTIAL:.+]] = affine.for
// CHECK: %[[MASK:.+]] = vector.create_mask
// CHECK: arith.select %[[MASK]], %{{.+}}, %[[PARTIAL]] :
func.func @masked_lanes_keep_their_totals(%x: tensor<100xf32>) -> tensor<1xf32> {
  %r = "terrace.reduce"(%x) {kind = "max", axes = [0]} : (tensor<100xf32>) -> tensor<1xf32>
  return %r : tensor<1xf32>
}
