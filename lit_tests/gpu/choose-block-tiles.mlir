// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --choose-block-tiles | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_large_map_gives_each_thread_four_points(
// CHECK: tile = [1, 1024]
func.func @a_large_map_gives_each_thread_four_points(%x: tensor<900x4096xf32>) -> tensor<900x4096xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<900x4096xf32>) -> tensor<900x4096xf32>
  return %r : tensor<900x4096xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_warp_reduces_a_row(
// CHECK: tile = [8, 1]{{.*}}terrace.teams = {lanes = 32 : i64, slices = 1 : i64}
func.func @a_warp_reduces_a_row(%x: tensor<4000x300xf32>) -> tensor<4000x1xf32> {
  %r = "terrace.reduce"(%x) {kind = "max", axes = [1]} : (tensor<4000x300xf32>) -> tensor<4000x1xf32>
  return %r : tensor<4000x1xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @few_columns_are_reduced_in_slices(
// CHECK: tile = [1, 32]{{.*}}terrace.teams = {lanes = 1 : i64, slices = 8 : i64}
func.func @few_columns_are_reduced_in_slices(%x: tensor<4000x64xf32>) -> tensor<1x64xf32> {
  %r = "terrace.reduce"(%x) {kind = "max", axes = [0]} : (tensor<4000x64xf32>) -> tensor<1x64xf32>
  return %r : tensor<1x64xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_large_product_has_the_largest_tile(
// CHECK: terrace.product = {columns = 64 : i64, depth = 16 : i64, mma = "", row_loops = [0], rows = 128 : i64}
func.func @a_large_product_has_the_largest_tile(%a: tensor<2048x64xf32>, %b: tensor<64x2048xf32>) -> tensor<2048x2048xf32> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<2048x64xf32>, tensor<64x2048xf32>) -> tensor<2048x2048xf32>
  return %r : tensor<2048x2048xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @half_precision_goes_to_tensor_cores(
// CHECK: mma = "f16"
func.func @half_precision_goes_to_tensor_cores(%a: tensor<50x60xf16>, %b: tensor<60x70xf16>) -> tensor<50x70xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<50x60xf16>, tensor<60x70xf16>) -> tensor<50x70xf16>
  return %r : tensor<50x70xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @one_row_shares_nothing(
// CHECK-NOT: terrace.product
// CHECK: terrace.teams
func.func @one_row_shares_nothing(%a: tensor<1x512xf32>, %b: tensor<512x1000xf32>) -> tensor<1x1000xf32> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<1x512xf32>, tensor<512x1000xf32>) -> tensor<1x1000xf32>
  return %r : tensor<1x1000xf32>
}
}
