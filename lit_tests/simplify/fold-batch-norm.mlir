// RUN: terrace-opt %s --fold-batch-norm | FileCheck %s

// CHECK-LABEL: func @scale_and_shift_after_bias(
// CHECK-DAG: %[[W:.+]] = "terrace.constant"{{.*}}3.000000e+00, 8.000000e+00
// CHECK-DAG: %[[BIAS:.+]] = "terrace.constant"{{.*}}2.200000e+01, 3.200000e+01
// CHECK-DAG: %[[CONV:.+]] = "terrace.conv"(%{{.+}}, %[[W]])
// CHECK: %[[R:.+]] = "terrace.binary"(%[[CONV]], %[[BIAS]]) {kind = "add"}
// CHECK-NEXT: return %[[R]]
func.func @scale_and_shift_after_bias(%x: tensor<1x8x1xf32>) -> tensor<1x8x2xf32> {
  %w = "terrace.constant"() {value = dense<[[[1.0, 2.0]]]> : tensor<1x1x2xf32>}
    : () -> tensor<1x1x2xf32>
  %bias = "terrace.constant"() {value = dense<[[[5.0, 6.0]]]> : tensor<1x1x2xf32>}
    : () -> tensor<1x1x2xf32>
  %scale = "terrace.constant"() {value = dense<[[[3.0, 4.0]]]> : tensor<1x1x2xf32>}
    : () -> tensor<1x1x2xf32>
  %shift = "terrace.constant"() {value = dense<[[[7.0, 8.0]]]> : tensor<1x1x2xf32>}
    : () -> tensor<1x1x2xf32>
  %conv = "terrace.conv"(%x, %w) {strides = [1], dilations = [1], groups = 1, packed = false}
    : (tensor<1x8x1xf32>, tensor<1x1x2xf32>) -> tensor<1x8x2xf32>
  %biased = "terrace.binary"(%conv, %bias) {kind = "add"}
    : (tensor<1x8x2xf32>, tensor<1x1x2xf32>) -> tensor<1x8x2xf32>
  %scaled = "terrace.binary"(%biased, %scale) {kind = "mul"}
    : (tensor<1x8x2xf32>, tensor<1x1x2xf32>) -> tensor<1x8x2xf32>
  %r = "terrace.binary"(%scaled, %shift) {kind = "add"}
    : (tensor<1x8x2xf32>, tensor<1x1x2xf32>) -> tensor<1x8x2xf32>
  return %r : tensor<1x8x2xf32>
}

// CHECK-LABEL: func @scale_as_left_operand(
// CHECK-NEXT: %[[W:.+]] = "terrace.constant"{{.*}}6.000000e+00, 8.000000e+00
// CHECK-NEXT: %[[R:.+]] = "terrace.matmul"(%{{.+}}, %[[W]])
// CHECK-NEXT: return %[[R]]
func.func @scale_as_left_operand(%x: tensor<2x1xf32>) -> tensor<2x2xf32> {
  %w = "terrace.constant"() {value = dense<2.0> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %scale = "terrace.constant"() {value = dense<[[3.0, 4.0]]> : tensor<1x2xf32>}
    : () -> tensor<1x2xf32>
  %product = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<2x1xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  %r = "terrace.binary"(%scale, %product) {kind = "mul"}
    : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %r : tensor<2x2xf32>
}

// CHECK-LABEL: func @scale_per_row_stays(
// CHECK: %[[PRODUCT:.+]] = "terrace.matmul"
// CHECK-NEXT: "terrace.binary"(%[[PRODUCT]], %{{.+}}) {kind = "mul"}
func.func @scale_per_row_stays(%x: tensor<2x1xf32>) -> tensor<2x2xf32> {
  %w = "terrace.constant"() {value = dense<2.0> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %scale = "terrace.constant"() {value = dense<[[3.0], [4.0]]> : tensor<2x1xf32>}
    : () -> tensor<2x1xf32>
  %product = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<2x1xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  %r = "terrace.binary"(%product, %scale) {kind = "mul"}
    : (tensor<2x2xf32>, tensor<2x1xf32>) -> tensor<2x2xf32>
  return %r : tensor<2x2xf32>
}

// CHECK-LABEL: func @infinite_scale_stays(
// CHECK: %[[PRODUCT:.+]] = "terrace.matmul"
// CHECK-NEXT: "terrace.binary"(%[[PRODUCT]], %{{.+}}) {kind = "mul"}
func.func @infinite_scale_stays(%x: tensor<2x1xf32>) -> tensor<2x2xf32> {
  %w = "terrace.constant"() {value = dense<2.0> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %scale = "terrace.constant"() {value = dense<0x7F800000> : tensor<1x2xf32>}
    : () -> tensor<1x2xf32>
  %product = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<2x1xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  %r = "terrace.binary"(%product, %scale) {kind = "mul"}
    : (tensor<2x2xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  return %r : tensor<2x2xf32>
}

// CHECK-LABEL: func @product_with_two_users_stays(
// CHECK: %[[PRODUCT:.+]] = "terrace.matmul"
// CHECK-NEXT: "terrace.binary"(%[[PRODUCT]], %{{.+}}) {kind = "mul"}
func.func @product_with_two_users_stays(%x: tensor<2x1xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %w = "terrace.constant"() {value = dense<2.0> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %scale = "terrace.constant"() {value = dense<[[3.0, 4.0]]> : tensor<1x2xf32>}
    : () -> tensor<1x2xf32>
  %product = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<2x1xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  %r = "terrace.binary"(%product, %scale) {kind = "mul"}
    : (tensor<2x2xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  return %r, %product : tensor<2x2xf32>, tensor<2x2xf32>
}

// CHECK-LABEL: func @unknown_weights_stay(
// CHECK: %[[PRODUCT:.+]] = "terrace.matmul"
// CHECK-NEXT: "terrace.binary"(%[[PRODUCT]], %{{.+}}) {kind = "mul"}
func.func @unknown_weights_stay(%x: tensor<2x1xf32>, %w: tensor<1x2xf32>) -> tensor<2x2xf32> {
  %scale = "terrace.constant"() {value = dense<[[3.0, 4.0]]> : tensor<1x2xf32>}
    : () -> tensor<1x2xf32>
  %product = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<2x1xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  %r = "terrace.binary"(%product, %scale) {kind = "mul"}
    : (tensor<2x2xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  return %r : tensor<2x2xf32>
}
