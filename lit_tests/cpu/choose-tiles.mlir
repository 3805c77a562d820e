// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --choose-tiles | FileCheck %s

// CHECK-LABEL: func @small_map_is_one_task(
// CHECK: terrace.schedule = {{.*}}tile = [100], {{.*}}vector_loop = 0 : i64, width = 8 :
func.func @small_map_is_one_task(%x: tensor<100xf32>) -> tensor<100xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<100xf32>) -> tensor<100xf32>
  return %r : tensor<100xf32>
}

// -----

module attributes {terrace.target = {vector_bytes = 64}} {
// CHECK-LABEL: func @width_follows_the_target(
// CHECK: terrace.schedule = {{.*}}width = 16 :
func.func @width_follows_the_target(%x: tensor<100xf32>) -> tensor<100xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<100xf32>) -> tensor<100xf32>
  return %r : tensor<100xf32>
}
}

// -----

// CHECK-LABEL: func @row_sums_run_along_the_reduced_loop(
// CHECK: terrace.schedule = {{.*}}vector_loop = 2 :
func.func @row_sums_run_along_the_reduced_loop(%x: tensor<64x64xf32>) -> tensor<64x1xf32> {
  %r = "terrace.reduce"(%x) {kind = "add", axes = [1]} : (tensor<64x64xf32>) -> tensor<64x1xf32>
  return %r : tensor<64x1xf32>
}

// -----

// CHECK-LABEL: func @column_sums_run_along_the_result(
// CHECK: terrace.schedule = {{.*}}vector_loop = 1 :
func.func @column_sums_run_along_the_result(%x: tensor<64x64xf32>) -> tensor<1x64xf32> {
  %r = "terrace.reduce"(%x) {kind = "add", axes = [0]} : (tensor<64x64xf32>) -> tensor<1x64xf32>
  return %r : tensor<1x64xf32>
}

// -----

// CHECK-LABEL: func @contraction_is_as_wide_as_its_panel(
// CHECK: "reduction"{{.*}}rows = 6 : {{.*}}vector_loop = 1 : i64, width = 16 :
// CHECK-NOT: terrace.schedule
// CHECK: return
func.func @contraction_is_as_wide_as_its_panel(%x: tensor<12x32xf32>, %w: tensor<1x32x16xf32>)
    -> tensor<12x16xf32> {
  %product = "terrace.matmul"(%x, %w) {packed = true}
    : (tensor<12x32xf32>, tensor<1x32x16xf32>) -> tensor<12x16xf32>
  %r = "terrace.unary"(%product) {kind = "neg"} : (tensor<12x16xf32>) -> tensor<12x16xf32>
  return %r : tensor<12x16xf32>
}
