// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --choose-tiles --tile-kernels | FileCheck %s

// CHECK-LABEL: func @last_tile_is_ragged(
// CHECK: scf.forall (%[[TASK:[^)]+]]) in ({{[0-9]+}}) shared_outs(%[[OUT:[^ ]+]] =
// CHECK: %[[LEFT:.+]] = affine.apply #{{.+}}(%[[TASK]])
// CHECK: %[[SIZE:.+]] = arith.minsi %[[LEFT]],
// CHECK: tensor.extract_slice {{.*}} [%[[SIZE]]] [1]
// CHECK: %[[TILE:.+]] = linalg.generic
// CHECK: tensor.parallel_insert_slice %[[TILE]] into %[[OUT]]{{.*}} [%[[SIZE]]] [1]
func.func @last_tile_is_ragged(%x: tensor<100003xf32>) -> tensor<100003xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<100003xf32>) -> tensor<100003xf32>
  return %r : tensor<100003xf32>
}

// -----

// CHECK-LABEL: func @even_tiles_are_static(
// CHECK: scf.forall
// CHECK-NOT: arith.minsi
// CHECK: tensor.parallel_insert_slice {{.*}} : tensor<{{[0-9]+}}xf32> into tensor<1048576xf32>
func.func @even_tiles_are_static(%x: tensor<1048576xf32>) -> tensor<1048576xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<1048576xf32>) -> tensor<1048576xf32>
  return %r : tensor<1048576xf32>
}

// -----

// CHECK-LABEL: func @symbolic_extent_counts_its_tasks(
// CHECK: func private
// CHECK: %[[N:.+]] = tensor.dim
// CHECK: %[[TASKS:.+]] = affine.apply #{{.+}}(%[[N]])
// CHECK: scf.forall (%{{.+}}) in (%[[TASKS]])
// CHECK: arith.minsi
func.func @symbolic_extent_counts_its_tasks(%x: tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]>
  return %r : tensor<?xf32, ["n"]>
}

// -----

// CHECK-LABEL: func @reduction_and_epilogue_share_a_tile(
// CHECK: func private
// CHECK-NOT: linalg.
// CHECK: scf.forall
// CHECK: %[[ZEROS:.+]] = linalg.fill
// CHECK: %[[TOTALS:.+]] = linalg.generic {{.*}}outs(%[[ZEROS]] :
// CHECK: %[[TILE:.+]] = linalg.generic {{.*}}ins(%[[TOTALS]] :
// CHECK: tensor.parallel_insert_slice %[[TILE]]
func.func @reduction_and_epilogue_share_a_tile(%x: tensor<1200x32xf32>, %w: tensor<1x32x16xf32>)
    -> tensor<1200x16xf32> {
  %product = "terrace.matmul"(%x, %w) {packed = true}
    : (tensor<1200x32xf32>, tensor<1x32x16xf32>) -> tensor<1200x16xf32>
  %r = "terrace.unary"(%product) {kind = "neg"} : (tensor<1200x16xf32>) -> tensor<1200x16xf32>
  return %r : tensor<1200x16xf32>
}
