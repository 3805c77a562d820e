// RUN: terrace-opt %s --split-input-file --pack-weights | FileCheck %s

// CHECK-LABEL: func @matmul(
// CHECK-NEXT: %[[P:.+]] = "terrace.pack"{{.*}} -> tensor<3x64x16xf32>
// CHECK-NEXT: "terrace.matmul"(%{{.+}}, %[[P]]) {packed = true}
func.func @matmul(%x: tensor<2x64xf32>, %w: tensor<64x40xf32>) -> tensor<2x40xf32> {
  %r = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<2x64xf32>, tensor<64x40xf32>) -> tensor<2x40xf32>
  return %r : tensor<2x40xf32>
}

// CHECK-LABEL: func @packed_matmul_stays(
// CHECK-NEXT: "terrace.matmul"
func.func @packed_matmul_stays(%x: tensor<2x64xf32>, %w: tensor<3x64x16xf32>) -> tensor<2x40xf32> {
  %r = "terrace.matmul"(%x, %w) {packed = true}
    : (tensor<2x64xf32>, tensor<3x64x16xf32>) -> tensor<2x40xf32>
  return %r : tensor<2x40xf32>
}

// CHECK-LABEL: func @few_columns_get_a_narrow_panel(
// CHECK-NEXT: "terrace.pack"{{.*}} -> tensor<5x1x64x4xf32>
func.func @few_columns_get_a_narrow_panel(%x: tensor<5x2x64xf32>, %w: tensor<5x64x3xf32>)
    -> tensor<5x2x3xf32> {
  %r = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<5x2x64xf32>, tensor<5x64x3xf32>) -> tensor<5x2x3xf32>
  return %r : tensor<5x2x3xf32>
}

// CHECK-LABEL: func @panels_do_not_span_groups(
// CHECK-NEXT: %[[P:.+]] = "terrace.pack"{{.*}} -> tensor<4x3x2x6xf32>
// CHECK-NEXT: "terrace.conv"(%{{.+}}, %[[P]]) {{.*}}packed = true
func.func @panels_do_not_span_groups(%x: tensor<1x8x4xf32>, %w: tensor<3x2x24xf32>)
    -> tensor<1x6x24xf32> {
  %r = "terrace.conv"(%x, %w) {strides = [1], dilations = [1], groups = 2, packed = false}
    : (tensor<1x8x4xf32>, tensor<3x2x24xf32>) -> tensor<1x6x24xf32>
  return %r : tensor<1x6x24xf32>
}

// CHECK-LABEL: func @depthwise_stays(
// CHECK-NEXT: "terrace.conv"{{.*}}packed = false
func.func @depthwise_stays(%x: tensor<1x8x4xf32>, %w: tensor<3x1x4xf32>) -> tensor<1x6x4xf32> {
  %r = "terrace.conv"(%x, %w) {strides = [1], dilations = [1], groups = 4, packed = false}
    : (tensor<1x8x4xf32>, tensor<3x1x4xf32>) -> tensor<1x6x4xf32>
  return %r : tensor<1x6x4xf32>
}

// -----

module attributes {terrace.target = {vector_bytes = 64, vector_registers = 32}} {
// CHECK-LABEL: func @width_follows_the_target(
// CHECK-NEXT: "terrace.pack"{{.*}} -> tensor<2x8x64xf32>
func.func @width_follows_the_target(%x: tensor<2x8xf32>, %w: tensor<8x128xf32>)
    -> tensor<2x128xf32> {
  %r = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<2x8xf32>, tensor<8x128xf32>) -> tensor<2x128xf32>
  return %r : tensor<2x128xf32>
}
}
