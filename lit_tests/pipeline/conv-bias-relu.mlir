// Each phase reads the text that the one before it printed.
// RUN: terrace-opt %s --terrace-simplify -o %t.simplify
// RUN: terrace-opt %t.simplify --terrace-legalize -o %t.legalize
// RUN: terrace-opt %t.legalize --terrace-fuse -o %t.fuse
// RUN: terrace-opt %t.fuse --terrace-tile -o %t.tile
// RUN: terrace-opt %t.tile --terrace-bufferize -o %t.bufferize
// RUN: terrace-opt %t.bufferize --terrace-vectorize -o %t.vectorize
// RUN: terrace-opt %t.vectorize --terrace-llvm -o %t.llvm
// RUN: cat %t.simplify %t.legalize %t.fuse %t.tile %t.bufferize %t.vectorize %t.llvm \
// RUN:   | FileCheck %s

// CHECK-LABEL: terrace.phase = "simplify"
// CHECK-NOT: terrace.pack"
// CHECK: "terrace.conv"{{.*}}packed = true

// CHECK-LABEL: terrace.phase = "legalize"
// CHECK-COUNT-3: linalg.generic

// CHECK-LABEL: terrace.phase = "fuse"
// CHECK: call @conv_add_max_0(
// CHECK-NOT: call @

// CHECK-LABEL: terrace.phase = "tile"
// CHECK: scf.forall {{.*}}shared_outs

// CHECK-LABEL: terrace.phase = "bufferize"
// CHECK-NOT: terrace.arena
// CHECK: "terrace.output"

// CHECK-LABEL: terrace.phase = "vectorize"
// CHECK: "terrace.launch"
// CHECK: vector.fma

// CHECK-LABEL: terrace.phase = "llvm"
// CHECK-DAG: llvm.func @terrace_main(
// CHECK-DAG: llvm.intr.fmuladd
func.func @main(%x: tensor<?x8x2xf32, ["batch", 8, 2]>) -> tensor<?x6x8xf32, ["batch", 6, 8]> {
  %w = "terrace.constant"() {value = dense<0.5> : tensor<3x2x8xf32>} : () -> tensor<3x2x8xf32>
  %bias = "terrace.constant"() {value = dense<1.0> : tensor<1x1x8xf32>} : () -> tensor<1x1x8xf32>
  %zero = "terrace.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %conv = "terrace.conv"(%x, %w) {strides = [1], dilations = [1], groups = 1, packed = false}
    : (tensor<?x8x2xf32, ["batch", 8, 2]>, tensor<3x2x8xf32>) -> tensor<?x6x8xf32, ["batch", 6, 8]>
  %biased = "terrace.binary"(%conv, %bias) {kind = "add"}
    : (tensor<?x6x8xf32, ["batch", 6, 8]>, tensor<1x1x8xf32>) -> tensor<?x6x8xf32, ["batch", 6, 8]>
  %relu = "terrace.binary"(%biased, %zero) {kind = "max"}
    : (tensor<?x6x8xf32, ["batch", 6, 8]>, tensor<f32>) -> tensor<?x6x8xf32, ["batch", 6, 8]>
  return %relu : tensor<?x6x8xf32, ["batch", 6, 8]>
}
