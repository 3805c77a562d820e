// RUN: terrace-opt %s --fold-constants --pack-weights --fold-constants --share-weights | FileCheck %s

// CHECK-LABEL: func @an_embedding_is_read_from_the_panels(
// CHECK: "terrace.gather_columns"{{.*}}count = 20{{.*}} (tensor<2x8x16xf32>, tensor<3xi64>)
func.func @an_embedding_is_read_from_the_panels(%ids: tensor<3xi64>) -> tensor<3x20xf32> {
  %one = "terrace.constant"() {value = dense<1.5> : tensor<1x1xf32>} : () -> tensor<1x1xf32>
  %table = "terrace.broadcast"(%one)
    : (tensor<1x1xf32>) -> tensor<20x8xf32>
  %x = "terrace.gather"(%table, %ids) {axis = 0, wrap = false}
    : (tensor<20x8xf32>, tensor<3xi64>) -> tensor<3x8xf32>
  %w = "terrace.transpose"(%table) {permutation = [1, 0]}
    : (tensor<20x8xf32>) -> tensor<8x20xf32>
  %r = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<3x8xf32>, tensor<8x20xf32>) -> tensor<3x20xf32>
  return %r : tensor<3x20xf32>
}
