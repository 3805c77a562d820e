// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --choose-block-tiles | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_thread_of_a_map_takes_16_bytes(
// CHECK: terrace.points = {{.*}}width = 8 :
func.func @a_thread_of_a_map_takes_16_bytes(%x: tensor<900x4096xf16>) -> tensor<900x4096xf16> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<900x4096xf16>) -> tensor<900x4096xf16>
  return %r : tensor<900x4096xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_transpose_turns_squares_in_registers(
// CHECK: terrace.points = {height = 4 : {{.*}}transposes = true{{.*}}width = 4 :
func.func @a_transpose_turns_squares_in_registers(%x: tensor<900x400xf32>) -> tensor<400x900xf32> {
  %r = "terrace.transpose"(%x) {permutation = [1, 0]} : (tensor<900x400xf32>) -> tensor<400x900xf32>
  return %r : tensor<400x900xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_warp_reduces_a_row(
// CHECK: terrace.rows = {in_registers = true, sharers = 32 : i64, width = 4 : i64}
func.func @a_warp_reduces_a_row(%x: tensor<4000x300xf32>) -> tensor<4000x1xf32> {
  %r = "terrace.reduce"(%x) {kind = "max", axes = [1]} : (tensor<4000x300xf32>) -> tensor<4000x1xf32>
  return %r : tensor<4000x1xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @few_columns_are_reduced_in_slices(
// CHECK: terrace.points = {{.*}}slices = 32 :
func.func @few_columns_are_reduced_in_slices(%x: tensor<400x64xf32>) -> tensor<1x64xf32> {
  %r = "terrace.reduce"(%x) {kind = "max", axes = [0]} : (tensor<400x64xf32>) -> tensor<1x64xf32>
  return %r : tensor<1x64xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80,sm_90"}} {
// CHECK-LABEL: func @each_family_has_its_own_schedule(
// CHECK: architecture = "sm_90", columns = 256 : i64, depth = 64 : {{.*}}instruction = "wgmma"
// CHECK-SAME: architecture = "", columns = 256 : i64, depth = 32 : {{.*}}instruction = "mma.sync"
func.func @each_family_has_its_own_schedule(%a: tensor<4096x4096xf16>, %b: tensor<4096x4096xf16>) -> tensor<4096x4096xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<4096x4096xf16>, tensor<4096x4096xf16>) -> tensor<4096x4096xf16>
  return %r : tensor<4096x4096xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80,sm_90"}} {
// CHECK-LABEL: func @fmas_suit_every_family(
// CHECK: terrace.blocks = [{architecture = "", {{.*}}instruction = "fma"
func.func @fmas_suit_every_family(%a: tensor<2048x64xf32>, %b: tensor<64x2048xf32>) -> tensor<2048x2048xf32> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<2048x64xf32>, tensor<64x2048xf32>) -> tensor<2048x2048xf32>
  return %r : tensor<2048x2048xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @unaligned_rows_go_through_registers(
// CHECK: left = {along = "k", method = "registers"
// CHECK-SAME: right = {along = "mn", method = "async"
func.func @unaligned_rows_go_through_registers(%a: tensor<50x60xf16>, %b: tensor<60x72xf16>) -> tensor<50x72xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<50x60xf16>, tensor<60x72xf16>) -> tensor<50x72xf16>
  return %r : tensor<50x72xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @one_row_shares_nothing(
// CHECK-NOT: terrace.blocks
// CHECK: terrace.points
func.func @one_row_shares_nothing(%a: tensor<1x512xf32>, %b: tensor<512x1000xf32>) -> tensor<1x1000xf32> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<1x512xf32>, tensor<512x1000xf32>) -> tensor<1x1000xf32>
  return %r : tensor<1x1000xf32>
}
}
