// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --convert-to-buffers --plan-scratch | FileCheck %s

// CHECK-LABEL: func @sums_pass_through_scratch(
// CHECK: %[[SCRATCH:.+]] = "terrace.scratch"
// CHECK: call @{{.*}}, %[[SCRATCH]])
// CHECK: func private {{.*}} %[[OWN:[a-z0-9]+]]: memref<?xi8>) attributes {terrace.kernel, terrace.scratch = 2 : i64}
// CHECK-NOT: memref.alloc
// CHECK: memref.view %[[OWN]]
func.func @sums_pass_through_scratch(%x: tensor<64x256xf32>) -> (tensor<64x256xf32>) {
  %sums = "terrace.reduce"(%x) {kind = "add", axes = [1]} : (tensor<64x256xf32>) -> tensor<64x1xf32>
  %r = "terrace.binary"(%x, %sums) {kind = "div"}
    : (tensor<64x256xf32>, tensor<64x1xf32>) -> tensor<64x256xf32>
  return %r : tensor<64x256xf32>
}

// -----

// CHECK-LABEL: func @lone_steps_need_none(
// CHECK-NOT: terrace.scratch
func.func @lone_steps_need_none(%x: tensor<2x256xf32>) -> (tensor<2x256xf32>) {
  %sums = "terrace.reduce"(%x) {kind = "add", axes = [1]} : (tensor<2x256xf32>) -> tensor<2x1xf32>
  %r = "terrace.binary"(%x, %sums) {kind = "div"}
    : (tensor<2x256xf32>, tensor<2x1xf32>) -> tensor<2x256xf32>
  return %r : tensor<2x256xf32>
}
