// RUN: terrace-opt %s --terrace-legalize --fuse-producers --outline-kernels --terrace-tile --convert-to-buffers --plan-arena --cse | FileCheck %s

// CHECK-LABEL: func @dead_buffer_is_reused(
// CHECK: %[[ARENA:.+]] = "terrace.arena"() : () -> memref<2048xi8>
// CHECK: %[[A:.+]] = memref.view %[[ARENA]][%c0]
// CHECK: %[[B:.+]] = memref.view %[[ARENA]][%c1024]
// CHECK: call @{{.+}}(%[[A]], %{{.+}}, %[[B]])
// CHECK: call @{{.+}}(%[[B]], %{{.+}}, %[[A]])
func.func @dead_buffer_is_reused(%x: tensor<16x16xf32>, %w: tensor<16x16xf32>)
    -> tensor<16x16xf32> {
  %a = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %b = "terrace.matmul"(%a, %w) {packed = false}
    : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %c = "terrace.matmul"(%b, %w) {packed = false}
    : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %d = "terrace.matmul"(%c, %w) {packed = false}
    : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return %d : tensor<16x16xf32>
}

// CHECK-LABEL: func @live_buffer_is_not_reused(
// CHECK: %[[ARENA:.+]] = "terrace.arena"() : () -> memref<3072xi8>
// CHECK: memref.view %[[ARENA]][%c0]
// CHECK: memref.view %[[ARENA]][%c1024]
// CHECK: memref.view %[[ARENA]][%c2048]
func.func @live_buffer_is_not_reused(%x: tensor<16x16xf32>, %w: tensor<16x16xf32>)
    -> tensor<16x16xf32> {
  %a = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %b = "terrace.matmul"(%a, %w) {packed = false}
    : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %c = "terrace.matmul"(%b, %w) {packed = false}
    : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %d = "terrace.matmul"(%c, %a) {packed = false}
    : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return %d : tensor<16x16xf32>
}

// CHECK-LABEL: func @offsets_are_symbolic(
// CHECK: %[[N:.+]] = memref.dim
// CHECK: %[[ROWS:.+]] = arith.maxsi %[[N]],
// CHECK: %[[BYTES:.+]] = affine.apply #{{.+}}(%[[ROWS]])
// CHECK: %[[TOTAL:.+]] = affine.apply #{{.+}}(%[[BYTES]])
// CHECK: %[[ARENA:.+]] = "terrace.arena"(%[[TOTAL]])
// CHECK: memref.view %[[ARENA]][%c0][%[[N]]]
// CHECK: memref.view %[[ARENA]][%[[BYTES]]][%[[N]]]
// CHECK-NOT: terrace.alloc
func.func @offsets_are_symbolic(%x: tensor<?x16xf32, ["n", 16]>, %w: tensor<16x16xf32>)
    -> tensor<?x16xf32, ["n", 16]> {
  %a = "terrace.matmul"(%x, %w) {packed = false}
    : (tensor<?x16xf32, ["n", 16]>, tensor<16x16xf32>) -> tensor<?x16xf32, ["n", 16]>
  %b = "terrace.matmul"(%a, %w) {packed = false}
    : (tensor<?x16xf32, ["n", 16]>, tensor<16x16xf32>) -> tensor<?x16xf32, ["n", 16]>
  %c = "terrace.matmul"(%b, %w) {packed = false}
    : (tensor<?x16xf32, ["n", 16]>, tensor<16x16xf32>) -> tensor<?x16xf32, ["n", 16]>
  %d = "terrace.matmul"(%c, %w) {packed = false}
    : (tensor<?x16xf32, ["n", 16]>, tensor<16x16xf32>) -> tensor<?x16xf32, ["n", 16]>
  return %d : tensor<?x16xf32, ["n", 16]>
}

// CHECK-LABEL: func @size_from_data_stays_allocated(
// CHECK: %[[COUNT:.+]] = arith.index_cast
// CHECK: "terrace.alloc"(%[[COUNT]])
func.func @size_from_data_stays_allocated(%mask: tensor<8xi1>) -> tensor<1x1xi64> {
  %rows = "terrace.nonzero"(%mask) : (tensor<8xi1>) -> tensor<?x1xi64, ["_0", 1]>
  %sum = "terrace.reduce"(%rows) {kind = "add", axes = [0]}
    : (tensor<?x1xi64, ["_0", 1]>) -> tensor<1x1xi64>
  return %sum : tensor<1x1xi64>
}

// CHECK-LABEL: func @carried_buffer_stays_allocated(
// CHECK-NOT: terrace.arena
// CHECK: %[[START:.+]] = "terrace.alloc"
// CHECK: scf.while {{.*}} = %[[START]])
func.func @carried_buffer_stays_allocated(%x: tensor<4xf32>, %go: tensor<i1>) -> tensor<4xf32> {
  %flag = tensor.extract %go[] : tensor<i1>
  %last = scf.while (%more = %flag, %now = %x) : (i1, tensor<4xf32>) -> tensor<4xf32> {
    scf.condition(%more) %now : tensor<4xf32>
  } do {
  ^bb0(%now: tensor<4xf32>):
    %next = "terrace.unary"(%now) {kind = "exp"} : (tensor<4xf32>) -> tensor<4xf32>
    %again = tensor.extract %go[] : tensor<i1>
    scf.yield %again, %next : i1, tensor<4xf32>
  }
  return %last : tensor<4xf32>
}
