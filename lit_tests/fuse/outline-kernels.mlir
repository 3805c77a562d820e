// RUN: terrace-opt %s --split-input-file --terrace-legalize --fuse-producers --outline-kernels | FileCheck %s

// CHECK-LABEL: func @epilogue_joins_the_conv(
// CHECK: %[[R:.+]] = call @conv_add_add_max_0(
// CHECK-NEXT: return %[[R]]
// CHECK: func private @conv_add_add_max_0({{.*}}terrace.kernel
// CHECK: %[[CONV:.+]] = linalg.generic {{.*}}"reduction"
// CHECK: linalg.generic {{.*}}ins(%[[CONV]],
// CHECK: %[[BIASED:.+]] = arith.addf
// CHECK: %[[SUM:.+]] = arith.addf %[[BIASED]],
// CHECK: arith.maximumf %[[SUM]],
func.func @epilogue_joins_the_conv(%x: tensor<1x8x4xf32>, %w: tensor<1x3x4x16xf32>, %bias: tensor<1x1x16xf32>, %skip: tensor<1x6x16xf32>)
    -> tensor<1x6x16xf32> {
  %zero = "terrace.constant"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %conv = "terrace.conv"(%x, %w) {strides = [1], dilations = [1], groups = 1, packed = true}
    : (tensor<1x8x4xf32>, tensor<1x3x4x16xf32>) -> tensor<1x6x16xf32>
  %biased = "terrace.binary"(%conv, %bias) {kind = "add"}
    : (tensor<1x6x16xf32>, tensor<1x1x16xf32>) -> tensor<1x6x16xf32>
  %sum = "terrace.binary"(%biased, %skip) {kind = "add"}
    : (tensor<1x6x16xf32>, tensor<1x6x16xf32>) -> tensor<1x6x16xf32>
  %relu = "terrace.binary"(%sum, %zero) {kind = "max"}
    : (tensor<1x6x16xf32>, tensor<f32>) -> tensor<1x6x16xf32>
  return %relu : tensor<1x6x16xf32>
}

// -----

// CHECK-LABEL: func @conv_with_two_users_is_stored(
// CHECK: %[[CONV:.+]] = call @conv_0(
// CHECK: %[[EXP:.+]] = call @exp_1(%[[CONV]],
// CHECK: return %[[CONV]], %[[EXP]]
func.func @conv_with_two_users_is_stored(%x: tensor<1x8x4xf32>, %w: tensor<1x3x4x16xf32>)
    -> (tensor<1x6x16xf32>, tensor<1x6x16xf32>) {
  %conv = "terrace.conv"(%x, %w) {strides = [1], dilations = [1], groups = 1, packed = true}
    : (tensor<1x8x4xf32>, tensor<1x3x4x16xf32>) -> tensor<1x6x16xf32>
  %exp = "terrace.unary"(%conv) {kind = "exp"} : (tensor<1x6x16xf32>) -> tensor<1x6x16xf32>
  return %conv, %exp : tensor<1x6x16xf32>, tensor<1x6x16xf32>
}

// -----

// CHECK-LABEL: func @transposed_read_is_no_epilogue(
// CHECK: %[[PRODUCT:.+]] = call @matmul_0(
// CHECK: call @transpose_1(%[[PRODUCT]],
func.func @transposed_read_is_no_epilogue(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %product = "terrace.matmul"(%x, %x) {packed = false}
    : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %t = "terrace.transpose"(%product) {permutation = [1, 0]} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %t : tensor<4x4xf32>
}

// -----

// CHECK-LABEL: func @concat_is_written_in_place(
// CHECK: %[[EMPTY:.+]] = tensor.empty() : tensor<5x4xf32>
// CHECK: %[[HALF:.+]] = call @exp_concat_0(%{{.+}}, %[[EMPTY]])
// CHECK: %[[FULL:.+]] = call @neg_concat_1(%{{.+}}, %[[HALF]])
// CHECK-NEXT: return %[[FULL]]
// CHECK: tensor.insert_slice {{.*}}[0, 0] [2, 4]
// CHECK: tensor.insert_slice {{.*}}[2, 0] [3, 4]
func.func @concat_is_written_in_place(%x: tensor<2x4xf32>, %y: tensor<3x4xf32>) -> tensor<5x4xf32> {
  %a = "terrace.unary"(%x) {kind = "exp"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %b = "terrace.unary"(%y) {kind = "neg"} : (tensor<3x4xf32>) -> tensor<3x4xf32>
  %joined = "terrace.concat"(%a, %b) {axis = 0}
    : (tensor<2x4xf32>, tensor<3x4xf32>) -> tensor<5x4xf32>
  return %joined : tensor<5x4xf32>
}
