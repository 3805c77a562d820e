// RUN: terrace-opt %s --fold-constants --quantize-weights --use-block-products | FileCheck %s

module attributes {terrace.weights = "int4"} {
// CHECK-LABEL: func @each_block_of_a_row_is_rounded(
// CHECK: "terrace.reduce"{{.*}}kind = "max"{{.*}} -> tensor<3x2x1xf32>
// CHECK: "terrace.quantize"{{.*}} -> tensor<3x2x32xi8>
// CHECK: "terrace.block_matmul"{{.*}}xui4>
// CHECK-NOT: "terrace.matmul"
func.func @each_block_of_a_row_is_rounded(%x: tensor<3x64xf32>) -> tensor<3x64xf32> {
  %row = "terrace.iota"() : () -> tensor<64xi64>
  %real = "terrace.cast"(%row) : (tensor<64xi64>) -> tensor<64xf32>
  %wide = "terrace.reshape"(%real) : (tensor<64xf32>) -> tensor<1x64xf32>
  %w = "terrace.broadcast"(%wide) : (tensor<1x64xf32>) -> tensor<64x64xf32>
  %y = "terrace.matmul"(%x, %w) {packed = false} : (tensor<3x64xf32>, tensor<64x64xf32>) -> tensor<3x64xf32>
  %z = "terrace.matmul"(%y, %w) {packed = false} : (tensor<3x64xf32>, tensor<64x64xf32>) -> tensor<3x64xf32>
  return %z : tensor<3x64xf32>
}
}
