// RUN: terrace-opt %s --split-input-file --terrace-legalize --terrace-fuse --terrace-tile --terrace-bufferize --terrace-vectorize --terrace-llvm | FileCheck %s

module attributes {terrace.target = {gpus = "sm_80"}} {
// CHECK-DAG: llvm.call @terrace_device_launch(
// CHECK-DAG: llvm.mlir.global external @{{.+}} {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>
// CHECK-DAG: llvm.func @{{.+}}({{.*}}!llvm.ptr {llvm.noalias, llvm.readonly}{{.*}}nvvm.kernel, nvvm.maxntid = array<i32: 512, 1, 1>
// CHECK-DAG: nvvm.read.ptx.sreg.tid.x
// CHECK-DAG: nvvm.read.ptx.sreg.ctaid.x
// CHECK-DAG: nvvm.shfl.sync bfly
// CHECK-DAG: nvvm.barrier
// CHECK-DAG: llvm.call @__nv_sinf(
// CHECK-DAG: llvm.intr.sqrt(
func.func @main(%x: tensor<2x4096xf32>) -> tensor<2x1xf32> {
  %m = "terrace.reduce"(%x) {kind = "max", axes = [1]} : (tensor<2x4096xf32>) -> tensor<2x1xf32>
  %s = "terrace.unary"(%m) {kind = "sin"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %r = "terrace.unary"(%s) {kind = "sqrt"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  return %r : tensor<2x1xf32>
}
}
