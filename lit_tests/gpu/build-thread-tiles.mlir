// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --terrace-bufferize --distribute-tasks --outline-gpu-kernels --build-thread-tiles | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: gpu.func @neg_0(
// CHECK: %[[THREAD:.+]] = gpu.thread_id x
// CHECK: scf.for %[[POINT:.+]] = %[[THREAD]] to
// CHECK: memref.load %{{.+}}[%[[POINT]]]
// CHECK: memref.store %{{.+}}, %{{.+}}[%[[POINT]]]
func.func @neighbouring_threads_touch_neighbouring_elements(%x: tensor<4x8x8xf32>) -> tensor<4x8x8xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<4x8x8xf32>) -> tensor<4x8x8xf32>
  return %r : tensor<4x8x8xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: gpu.func @max_0(
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK-NOT: gpu.barrier
// CHECK: gpu.return
func.func @a_warp_combines_its_totals(%x: tensor<4000x300xf32>) -> tensor<4000x1xf32> {
  %r = "terrace.reduce"(%x) {kind = "max", axes = [1]} : (tensor<4000x300xf32>) -> tensor<4000x1xf32>
  return %r : tensor<4000x1xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: gpu.func @matmul_0(
// CHECK-SAME: workgroup(%{{.+}} : memref<36864xi8, #gpu.address_space<workgroup>>
// CHECK: scf.for
// CHECK: memref.store {{.*}} memref<16x132xf32, #gpu.address_space<workgroup>>
// CHECK: gpu.barrier
// CHECK: scf.for
// CHECK-COUNT-3: vector.load {{.*}} vector<4xf32>
// CHECK-COUNT-32: math.fma
// CHECK: gpu.barrier
func.func @a_thread_keeps_eight_by_four_totals(%a: tensor<2048x64xf32>, %b: tensor<64x2048xf32>) -> tensor<2048x2048xf32> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<2048x64xf32>, tensor<64x2048xf32>) -> tensor<2048x2048xf32>
  return %r : tensor<2048x2048xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: gpu.func @matmul_matmul_0(
// CHECK-COUNT-16: nvvm.mma.sync {{.*}}shape = #nvvm.shape<m = 16, n = 8, k = 16>
// CHECK-NOT: math.fma
// CHECK: gpu.return
func.func @a_warp_multiplies_on_tensor_cores(%a: tensor<2048x64xf16>, %b: tensor<64x2048xf16>) -> tensor<2048x2048xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<2048x64xf16>, tensor<64x2048xf16>) -> tensor<2048x2048xf16>
  return %r : tensor<2048x2048xf16>
}
}
