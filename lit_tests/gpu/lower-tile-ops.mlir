// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --terrace-bufferize \
// RUN:   --distribute-tasks --outline-gpu-kernels --build-block-tiles --lower-tile-ops | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_warp_multiplies_on_tensor_cores(
// CHECK: cp.async.cg.shared.global
// CHECK: nvvm.cp.async.wait.group 2
// CHECK: gpu.barrier
// CHECK-COUNT-4: nvvm.ldmatrix {{.*}}mma_layout<row>
// CHECK-COUNT-4: nvvm.ldmatrix {{.*}}mma_layout<col>
// CHECK-COUNT-64: nvvm.mma.sync {{.*}}shape = #nvvm.shape<m = 16, n = 8, k = 16>
// CHECK-NOT: math.fma
// CHECK: gpu.return
func.func @a_warp_multiplies_on_tensor_cores(%a: tensor<4096x4096xf16>, %b: tensor<4096x4096xf16>) -> tensor<4096x4096xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<4096x4096xf16>, tensor<4096x4096xf16>) -> tensor<4096x4096xf16>
  return %r : tensor<4096x4096xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_90"}} {
// CHECK-LABEL: func @wgmma_is_fenced_committed_and_awaited(
// CHECK: nvvm.fence.proxy
// CHECK-NEXT: gpu.barrier
// CHECK: nvvm.wgmma.fence.aligned
// CHECK-COUNT-4: wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {{.*}}1, 1, 1, 0, 1;
// CHECK: nvvm.wgmma.commit.group.sync.aligned
// CHECK: nvvm.wgmma.wait.group.sync.aligned 1
// CHECK: wgmma.wait_group.sync.aligned 0;
func.func @wgmma_is_fenced_committed_and_awaited(%a: tensor<4096x4096xf16>, %b: tensor<4096x4096xf16>) -> tensor<4096x4096xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<4096x4096xf16>, tensor<4096x4096xf16>) -> tensor<4096x4096xf16>
  return %r : tensor<4096x4096xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_thread_keeps_eight_by_eight_totals(
// CHECK: gpu.barrier
// CHECK-COUNT-16: vector.load {{.*}}workgroup{{.*}}vector<4xf32>
// CHECK-COUNT-256: math.fma
func.func @a_thread_keeps_eight_by_eight_totals(%a: tensor<4096x4096xf32>, %b: tensor<4096x4096xf32>) -> tensor<4096x4096xf32> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<4096x4096xf32>, tensor<4096x4096xf32>) -> tensor<4096x4096xf32>
  return %r : tensor<4096x4096xf32>
}
}
