// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --terrace-bufferize --distribute-tasks --outline-gpu-kernels | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @the_grid_follows_a_symbol(
// CHECK: %[[BLOCKS:.+]] = affine.apply
// CHECK: gpu.launch_func @kernels::@neg_0 blocks in (%[[BLOCKS]],
// CHECK: gpu.module @kernels
// CHECK: gpu.func @neg_0(%{{.+}}: memref<?xf32>, %{{.+}}: memref<?xf32> {terrace.written}) kernel
func.func @the_grid_follows_a_symbol(%x: tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]>
  return %r : tensor<?xf32, ["n"]>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_routine_is_a_kernel_too(
// CHECK: gpu.launch_func @kernels::@add_0
// CHECK: gpu.func @add_0(
// CHECK: "terrace.scan_parts"
func.func @a_routine_is_a_kernel_too(%x: tensor<2x9xf32>) -> tensor<2x9xf32> {
  %r = "terrace.scan"(%x) {kind = "add"} : (tensor<2x9xf32>) -> tensor<2x9xf32>
  return %r : tensor<2x9xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80,sm_90"}} {
// CHECK-LABEL: func @the_host_picks_a_form(
// CHECK: "terrace.architecture"
// CHECK: scf.if
// CHECK: gpu.launch_func @kernels::@matmul_matmul_0_sm_90 
// CHECK: else
// CHECK: gpu.launch_func @kernels::@matmul_matmul_0 
// CHECK: terrace.variant = {architecture = "sm_90", of = "matmul_matmul_0"}
func.func @the_host_picks_a_form(%a: tensor<256x64xf16>, %b: tensor<64x256xf16>) -> tensor<256x256xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<256x64xf16>, tensor<64x256xf16>) -> tensor<256x256xf16>
  return %r : tensor<256x256xf16>
}
}
