// RUN: terrace-opt %s --split-input-file --terrace-legalize --fuse-producers --fuse-rows | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_row_and_its_maximum_share_a_block(
// CHECK: "reduction"{{.*}}terrace.local
func.func @a_row_and_its_maximum_share_a_block(%x: tensor<500x384xf32>) -> tensor<500x384xf32> {
  %m = "terrace.reduce"(%x) {kind = "max", axes = [1]} : (tensor<500x384xf32>) -> tensor<500x1xf32>
  %r = "terrace.binary"(%x, %m) {kind = "sub"} : (tensor<500x384xf32>, tensor<500x1xf32>) -> tensor<500x384xf32>
  return %r : tensor<500x384xf32>
}

// CHECK-LABEL: func @every_block_would_repeat_a_columns_maximum(
// CHECK-NOT: terrace.local
// CHECK: return
func.func @every_block_would_repeat_a_columns_maximum(%x: tensor<500x384xf32>) -> tensor<500x384xf32> {
  %m = "terrace.reduce"(%x) {kind = "max", axes = [0]} : (tensor<500x384xf32>) -> tensor<1x384xf32>
  %r = "terrace.binary"(%x, %m) {kind = "sub"} : (tensor<500x384xf32>, tensor<1x384xf32>) -> tensor<500x384xf32>
  return %r : tensor<500x384xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_sum_that_is_needed_later_is_kept(
// CHECK: terrace.kept, terrace.label = "add", terrace.local
func.func @a_sum_that_is_needed_later_is_kept(%x: tensor<8x64xf32>) -> (tensor<8x64xf32>, tensor<8x1xf32>) {
  %s = "terrace.binary"(%x, %x) {kind = "add"} : (tensor<8x64xf32>, tensor<8x64xf32>) -> tensor<8x64xf32>
  %m = "terrace.reduce"(%s) {kind = "max", axes = [1]} : (tensor<8x64xf32>) -> tensor<8x1xf32>
  return %s, %m : tensor<8x64xf32>, tensor<8x1xf32>
}
}
