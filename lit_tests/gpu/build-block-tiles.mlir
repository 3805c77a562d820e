// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --terrace-bufferize \
// RUN:   --distribute-tasks --outline-gpu-kernels --build-block-tiles | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_map_moves_16_bytes_at_a_time(
// CHECK: gpu.func
// CHECK: vector.load {{.*}} {alignment = 16 : i64} : {{.*}}vector<4xf32>
// CHECK: vector.store {{.*}} {alignment = 16 : i64}
func.func @a_map_moves_16_bytes_at_a_time(%x: tensor<4x8x8xf32>) -> tensor<4x8x8xf32> {
  %r = "terrace.unary"(%x) {kind = "neg"} : (tensor<4x8x8xf32>) -> tensor<4x8x8xf32>
  return %r : tensor<4x8x8xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @a_warp_combines_its_totals(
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
// CHECK-LABEL: func @copies_run_ahead_of_the_multiply(
// CHECK: dynamic_shared_memory_size
// CHECK: %[[A:.+]] = "terrace.shared_tile"() {offset = 0 : i64, swizzle = 64 : i64} : () -> memref<4x128x32xf16,
// CHECK: %[[B:.+]] = "terrace.shared_tile"() {offset = 32768 : i64, swizzle = 128 : i64} : () -> memref<4x32x256xf16,
// CHECK: %[[TOTALS:.+]] = "terrace.register_tile"() {grid = [2, 4], instruction = "mma.sync"}
// CHECK: scf.for
// CHECK: "terrace.commit_copies"
// CHECK: scf.for
// CHECK: "terrace.await_copies"() {pending = 2
// CHECK: "terrace.stage_barrier"(%[[TOTALS]])
// CHECK-COUNT-2: "terrace.copy_async"(%[[A]],
// CHECK-COUNT-4: "terrace.copy_async"(%[[B]],
// CHECK: "terrace.multiply"(%[[TOTALS]], %[[A]], %[[B]], {{.*}}majors = ["k", "mn"]
// CHECK: "terrace.commit_copies"
// CHECK: scf.yield
// CHECK: "terrace.await_copies"() {pending = 0
// CHECK: "terrace.store_totals"{{.*}}first_row = 0
// CHECK: "terrace.store_totals"{{.*}}first_row = 64
func.func @copies_run_ahead_of_the_multiply(%a: tensor<4096x4096xf16>, %b: tensor<4096x4096xf16>) -> tensor<4096x4096xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<4096x4096xf16>, tensor<4096x4096xf16>) -> tensor<4096x4096xf16>
  return %r : tensor<4096x4096xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_90"}} {
// CHECK-LABEL: func @one_wgmma_stays_in_flight(
// CHECK: gpu.func @matmul_matmul_0_sm_90(
// CHECK: "terrace.await_copies"() {pending = 1
// CHECK: "terrace.multiply"
// CHECK: "terrace.copy_async"
// CHECK: "terrace.await_multiply"{{.*}}pending = 1
// CHECK: scf.yield
// CHECK: "terrace.await_multiply"{{.*}}pending = 0
func.func @one_wgmma_stays_in_flight(%a: tensor<4096x4096xf16>, %b: tensor<4096x4096xf16>) -> tensor<4096x4096xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<4096x4096xf16>, tensor<4096x4096xf16>) -> tensor<4096x4096xf16>
  return %r : tensor<4096x4096xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @unaligned_rows_are_stored_as_whole_pieces(
// CHECK-NOT: terrace.copy_async
// CHECK: "terrace.store_piece"{{.*}}vector<8xf16>
func.func @unaligned_rows_are_stored_as_whole_pieces(%a: tensor<50x61xf16>, %b: tensor<61x71xf16>) -> tensor<50x71xf16> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<50x61xf16>, tensor<61x71xf16>) -> tensor<50x71xf16>
  return %r : tensor<50x71xf16>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}, terrace.tf32 = true} {
// CHECK-LABEL: func @tf32_is_rounded_once_it_has_landed(
// CHECK: "terrace.await_copies"
// CHECK: "terrace.round_piece"
// CHECK: "terrace.stage_barrier"
func.func @tf32_is_rounded_once_it_has_landed(%a: tensor<512x512xf32>, %b: tensor<512x512xf32>) -> tensor<512x512xf32> {
  %r = "terrace.matmul"(%a, %b) {packed = false} : (tensor<512x512xf32>, tensor<512x512xf32>) -> tensor<512x512xf32>
  return %r : tensor<512x512xf32>
}
}

// -----

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-LABEL: func @scores_stay_in_registers(
// CHECK: %[[SCORES:.+]] = "terrace.register_tile"() {grid = [4, 1]
// CHECK: %[[RESULT:.+]] = "terrace.register_tile"() {grid = [4, 1]
// CHECK: scf.for
// CHECK: "terrace.multiply"(%[[SCORES]],
// CHECK: "terrace.read_totals"(%[[SCORES]])
// CHECK: "terrace.write_totals"(%[[SCORES]],
// CHECK: "terrace.multiply"(%[[RESULT]], %[[SCORES]], {{.*}}majors = ["k", "mn"]
func.func @scores_stay_in_registers(%q: tensor<4x64x64xf16>, %k: tensor<4x256x64xf16>, %v: tensor<4x256x64xf16>) -> tensor<4x64x64xf16> {
  %scale = "terrace.constant"() {value = dense<0.125> : tensor<f32>} : () -> tensor<f32>
  %all = "terrace.constant"() {value = dense<true> : tensor<1x1x1xi1>} : () -> tensor<1x1x1xi1>
  %none = "terrace.constant"() {value = dense<0.0> : tensor<1x1x1xf32>} : () -> tensor<1x1x1xf32>
  %r = "terrace.attention"(%q, %k, %v, %scale, %all, %scale, %none) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]}
    : (tensor<4x64x64xf16>, tensor<4x256x64xf16>, tensor<4x256x64xf16>, tensor<f32>, tensor<1x1x1xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x64x64xf16>
  return %r : tensor<4x64x64xf16>
}
}
