// RUN: terrace-opt %s --propagate-layouts | FileCheck %s

// CHECK-LABEL: func @transposes_cancel_between_convs(
// CHECK-NEXT: %[[FIRST:.+]] = "terrace.conv"
// CHECK-NEXT: %[[EXP:.+]] = "terrace.unary"(%[[FIRST]])
// CHECK-NEXT: "terrace.conv"(%[[EXP]],
func.func @transposes_cancel_between_convs(%x: tensor<1x8x4xf32>, %w: tensor<2x4x4xf32>)
    -> tensor<1x6x4xf32> {
  %first = "terrace.conv"(%x, %w) {strides = [1], dilations = [1], groups = 1, packed = false}
    : (tensor<1x8x4xf32>, tensor<2x4x4xf32>) -> tensor<1x7x4xf32>
  %out = "terrace.transpose"(%first) {permutation = [0, 2, 1]}
    : (tensor<1x7x4xf32>) -> tensor<1x4x7xf32>
  %exp = "terrace.unary"(%out) {kind = "exp"} : (tensor<1x4x7xf32>) -> tensor<1x4x7xf32>
  %in = "terrace.transpose"(%exp) {permutation = [0, 2, 1]}
    : (tensor<1x4x7xf32>) -> tensor<1x7x4xf32>
  %second = "terrace.conv"(%in, %w) {strides = [1], dilations = [1], groups = 1, packed = false}
    : (tensor<1x7x4xf32>, tensor<2x4x4xf32>) -> tensor<1x6x4xf32>
  return %second : tensor<1x6x4xf32>
}

// CHECK-LABEL: func @transposes_that_do_not_cancel_merge(
// CHECK-SAME: %[[X:[^:]+]]:
// CHECK-NEXT: %[[R:.+]] = "terrace.transpose"(%[[X]]) {permutation = [1, 2, 0]}
// CHECK-NEXT: return %[[R]]
func.func @transposes_that_do_not_cancel_merge(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %a = "terrace.transpose"(%x) {permutation = [1, 0, 2]} : (tensor<2x3x4xf32>) -> tensor<3x2x4xf32>
  %b = "terrace.transpose"(%a) {permutation = [0, 2, 1]} : (tensor<3x2x4xf32>) -> tensor<3x4x2xf32>
  return %b : tensor<3x4x2xf32>
}

// CHECK-LABEL: func @large_operand_decides(
// CHECK-SAME: %[[X:[^:]+]]: {{.*}}, %[[BIAS:[^:]+]]:
// CHECK-NEXT: %[[MOVED:.+]] = "terrace.transpose"(%[[BIAS]])
// CHECK-NEXT: %[[SUM:.+]] = "terrace.binary"(%[[X]], %[[MOVED]])
// CHECK-NEXT: "terrace.transpose"(%[[SUM]])
func.func @large_operand_decides(%x: tensor<2x3xf32>, %bias: tensor<3x1xf32>) -> tensor<3x2xf32> {
  %t = "terrace.transpose"(%x) {permutation = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %sum = "terrace.binary"(%t, %bias) {kind = "add"}
    : (tensor<3x2xf32>, tensor<3x1xf32>) -> tensor<3x2xf32>
  return %sum : tensor<3x2xf32>
}

// CHECK-LABEL: func @broadcast_operand_does_not_decide(
// CHECK-NEXT: %[[T:.+]] = "terrace.transpose"
// CHECK-NEXT: %[[SUM:.+]] = "terrace.binary"(%{{.+}}, %[[T]])
// CHECK-NEXT: return %[[SUM]]
func.func @broadcast_operand_does_not_decide(%x: tensor<3x2xf32>, %bias: tensor<1x3xf32>)
    -> tensor<3x2xf32> {
  %t = "terrace.transpose"(%bias) {permutation = [1, 0]} : (tensor<1x3xf32>) -> tensor<3x1xf32>
  %sum = "terrace.binary"(%x, %t) {kind = "add"}
    : (tensor<3x2xf32>, tensor<3x1xf32>) -> tensor<3x2xf32>
  return %sum : tensor<3x2xf32>
}

// CHECK-LABEL: func @concat_axis_follows(
// CHECK-NEXT: %[[JOINED:.+]] = "terrace.concat"{{.*}}axis = 2
// CHECK-NEXT: "terrace.transpose"(%[[JOINED]]) {permutation = [2, 0, 1]}
func.func @concat_axis_follows(%x: tensor<2x3x4xf32>) -> tensor<8x2x3xf32> {
  %t = "terrace.transpose"(%x) {permutation = [2, 0, 1]} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %joined = "terrace.concat"(%t, %t) {axis = 0}
    : (tensor<4x2x3xf32>, tensor<4x2x3xf32>) -> tensor<8x2x3xf32>
  return %joined : tensor<8x2x3xf32>
}

// CHECK-LABEL: func @pad_and_reduce_axes_follow(
// CHECK-NEXT: %[[PAD:.+]] = "terrace.pad"{{.*}}high = [0, 0, 2], low = [0, 0, 1]
// CHECK-NEXT: %[[SUM:.+]] = "terrace.reduce"(%[[PAD]]) {axes = [0]
// CHECK-NEXT: "terrace.transpose"(%[[SUM]])
func.func @pad_and_reduce_axes_follow(%x: tensor<2x3x4xf32>, %fill: tensor<f32>)
    -> tensor<7x1x3xf32> {
  %t = "terrace.transpose"(%x) {permutation = [2, 0, 1]} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %pad = "terrace.pad"(%t, %fill) {low = [1, 0, 0], high = [2, 0, 0], mode = "constant"}
    : (tensor<4x2x3xf32>, tensor<f32>) -> tensor<7x2x3xf32>
  %sum = "terrace.reduce"(%pad) {kind = "add", axes = [1]}
    : (tensor<7x2x3xf32>) -> tensor<7x1x3xf32>
  return %sum : tensor<7x1x3xf32>
}

// CHECK-LABEL: func @stops_at_a_reshape(
// CHECK-NEXT: %[[T:.+]] = "terrace.transpose"
// CHECK-NEXT: "terrace.reshape"(%[[T]])
func.func @stops_at_a_reshape(%x: tensor<2x3xf32>) -> tensor<6xf32> {
  %t = "terrace.transpose"(%x) {permutation = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %flat = "terrace.reshape"(%t) : (tensor<3x2xf32>) -> tensor<6xf32>
  return %flat : tensor<6xf32>
}

// CHECK-LABEL: func @splitting_channels_keeps_them_last(
// CHECK-NEXT: %[[R:.+]] = "terrace.reshape"{{.*}} -> tensor<5x2x3xf32>
// CHECK-NEXT: "terrace.transpose"(%[[R]]) {permutation = [1, 2, 0]}
func.func @splitting_channels_keeps_them_last(%x: tensor<5x6xf32>) -> tensor<2x3x5xf32> {
  %t = "terrace.transpose"(%x) {permutation = [1, 0]} : (tensor<5x6xf32>) -> tensor<6x5xf32>
  %r = "terrace.reshape"(%t) : (tensor<6x5xf32>) -> tensor<2x3x5xf32>
  return %r : tensor<2x3x5xf32>
}

// CHECK-LABEL: func @a_part_is_selected_before_it_is_transposed(
// CHECK-NEXT: %[[PART:.+]] = "terrace.gather"(%arg0, %arg1) {axis = 1
// CHECK-NEXT: "terrace.transpose"(%[[PART]]) {permutation = [1, 0]}
func.func @a_part_is_selected_before_it_is_transposed(%x: tensor<5x3x4xf32>, %i: tensor<i64>)
    -> tensor<4x5xf32> {
  %t = "terrace.transpose"(%x) {permutation = [1, 2, 0]} : (tensor<5x3x4xf32>) -> tensor<3x4x5xf32>
  %r = "terrace.gather"(%t, %i) {axis = 0, wrap = true} : (tensor<3x4x5xf32>, tensor<i64>) -> tensor<4x5xf32>
  return %r : tensor<4x5xf32>
}
