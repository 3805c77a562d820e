// RUN: terrace-opt %s --split-input-file --terrace-legalize --split-sums | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_small_result_is_summed_in_parts(
// CHECK: "terrace.contract"{{.*}}loops = ["batch", "m", "n", "k"]
// CHECK: -> tensor<{{[0-9]+}}x64x64xf32>
// CHECK: terrace.label = "combine_matmul"
func.func @a_small_result_is_summed_in_parts(%a: tensor<64x16384xf16>, %b: tensor<16384x64xf16>) -> tensor<64x64xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<64x16384xf16>, tensor<16384x64xf16>) -> tensor<64x64xf16>
  return %r : tensor<64x64xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_large_one_fills_the_gpu(
// CHECK-NOT: combine
func.func @a_large_one_fills_the_gpu(%a: tensor<4096x16384xf16>, %b: tensor<16384x4096xf16>) -> tensor<4096x4096xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<4096x16384xf16>, tensor<16384x4096xf16>) -> tensor<4096x4096xf16>
  return %r : tensor<4096x4096xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_last_part_is_guarded(
// CHECK: arith.cmpi ult
// CHECK: tensor.extract
// CHECK: terrace.label = "combine"
// CHECK: arith.maximumf
func.func @a_last_part_is_guarded(%x: tensor<1000003xf32>) -> tensor<1xf32> {
  %r = "terrace.reduce"(%x) {kind = "max", axes = [0]} : (tensor<1000003xf32>) -> tensor<1xf32>
  return %r : tensor<1xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @many_rows_need_no_parts(
// CHECK-NOT: combine
func.func @many_rows_need_no_parts(%x: tensor<1000x100000xf32>) -> tensor<1000x1xf32> {
  %r = "terrace.reduce"(%x) {kind = "max", axes = [1]} : (tensor<1000x100000xf32>) -> tensor<1000x1xf32>
  return %r : tensor<1000x1xf32>
}
}
