// RUN: terrace-opt %s | terrace-opt | FileCheck %s

// CHECK-LABEL: func @constant(
// CHECK-NEXT: "terrace.constant"() {value = dense<[1, 2]> : tensor<2xi64>}
// CHECK-SAME: -> tensor<2xi64>
func.func @constant() {
  %r = "terrace.constant"() {value = dense<[1, 2]> : tensor<2xi64>} : () -> tensor<2xi64>
  return
}

// CHECK-LABEL: func @weight(
// CHECK-NEXT: "terrace.weight"() {key = "fc.bias"}
// CHECK-SAME: -> tensor<1000xf32>
func.func @weight() {
  %r = "terrace.weight"() {key = "fc.bias"} : () -> tensor<1000xf32>
  return
}

// CHECK-LABEL: func @sizes(
// CHECK-NEXT: "terrace.sizes"() {divisors = [], values = ["batch", 3]}
// CHECK-SAME: -> tensor<2xi64>
func.func @sizes() {
  %r = "terrace.sizes"() {divisors = [], values = ["batch", 3]} : () -> tensor<2xi64>
  return
}

// CHECK-LABEL: func @iota(
// CHECK-NEXT: "terrace.iota"()
// CHECK-SAME: -> tensor<?xi64, ["(n + 1) // 2"]>
func.func @iota() {
  %r = "terrace.iota"() : () -> tensor<?xi64, ["(n + 1) // 2"]>
  return
}

// CHECK-LABEL: func @unary(
// CHECK-SAME: %[[A:[^:]+]]: tensor<?x4xf32, ["n", 4]>
// CHECK-NEXT: "terrace.unary"(%[[A]]) {kind = "exp"}
// CHECK-SAME: -> tensor<?x4xf32, ["n", 4]>
func.func @unary(%a: tensor<?x4xf32, ["n", 4]>) {
  %r = "terrace.unary"(%a) {kind = "exp"} : (tensor<?x4xf32, ["n", 4]>) -> tensor<?x4xf32, ["n", 4]>
  return
}

// CHECK-LABEL: func @binary(
// CHECK-SAME: %[[A:[^:]+]]: tensor<2x3xf32>, %[[B:[^:]+]]: tensor<1x3xf32>
// CHECK-NEXT: "terrace.binary"(%[[A]], %[[B]]) {kind = "lt"}
// CHECK-SAME: -> tensor<2x3xi1>
func.func @binary(%a: tensor<2x3xf32>, %b: tensor<1x3xf32>) {
  %r = "terrace.binary"(%a, %b) {kind = "lt"} : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xi1>
  return
}

// CHECK-LABEL: func @select(
// CHECK-SAME: %[[A:[^:]+]]: tensor<4xi1>, %[[B:[^:]+]]: tensor<4xf32>, %[[C:[^:]+]]: tensor<f32>
// CHECK-NEXT: "terrace.select"(%[[A]], %[[B]], %[[C]])
// CHECK-SAME: -> tensor<4xf32>
func.func @select(%a: tensor<4xi1>, %b: tensor<4xf32>, %c: tensor<f32>) {
  %r = "terrace.select"(%a, %b, %c) : (tensor<4xi1>, tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return
}

// CHECK-LABEL: func @cast(
// CHECK-SAME: %[[A:[^:]+]]: tensor<4xbf16>
// CHECK-NEXT: "terrace.cast"(%[[A]])
// CHECK-SAME: -> tensor<4xui8>
func.func @cast(%a: tensor<4xbf16>) {
  %r = "terrace.cast"(%a) : (tensor<4xbf16>) -> tensor<4xui8>
  return
}

// CHECK-LABEL: func @reshape(
// CHECK-SAME: %[[A:[^:]+]]: tensor<?x3xf32, ["n", 3]>
// CHECK-NEXT: "terrace.reshape"(%[[A]])
// CHECK-SAME: -> tensor<?xf32, ["3 * n"]>
func.func @reshape(%a: tensor<?x3xf32, ["n", 3]>) {
  %r = "terrace.reshape"(%a) : (tensor<?x3xf32, ["n", 3]>) -> tensor<?xf32, ["3 * n"]>
  return
}

// CHECK-LABEL: func @transpose(
// CHECK-SAME: %[[A:[^:]+]]: tensor<?x3xf32, ["n", 3]>
// CHECK-NEXT: "terrace.transpose"(%[[A]]) {permutation = [1, 0]}
// CHECK-SAME: -> tensor<3x?xf32, [3, "n"]>
func.func @transpose(%a: tensor<?x3xf32, ["n", 3]>) {
  %r = "terrace.transpose"(%a) {permutation = [1, 0]}
    : (tensor<?x3xf32, ["n", 3]>) -> tensor<3x?xf32, [3, "n"]>
  return
}

// CHECK-LABEL: func @broadcast(
// CHECK-SAME: %[[A:[^:]+]]: tensor<1x3xf32>
// CHECK-NEXT: "terrace.broadcast"(%[[A]])
// CHECK-SAME: -> tensor<?x3xf32, ["n", 3]>
func.func @broadcast(%a: tensor<1x3xf32>) {
  %r = "terrace.broadcast"(%a) : (tensor<1x3xf32>) -> tensor<?x3xf32, ["n", 3]>
  return
}

// CHECK-LABEL: func @slice(
// CHECK-SAME: %[[A:[^:]+]]: tensor<6xf32>
// CHECK-NEXT: "terrace.slice"(%[[A]]) {starts = [5], steps = [-2]}
// CHECK-SAME: -> tensor<3xf32>
func.func @slice(%a: tensor<6xf32>) {
  %r = "terrace.slice"(%a) {starts = [5], steps = [-2]} : (tensor<6xf32>) -> tensor<3xf32>
  return
}

// CHECK-LABEL: func @concat(
// CHECK-SAME: %[[A:[^:]+]]: tensor<?xf32, ["n"]>, %[[B:[^:]+]]: tensor<3xf32>
// CHECK-NEXT: "terrace.concat"(%[[A]], %[[B]]) {axis = 0 : i64}
// CHECK-SAME: -> tensor<?xf32, ["n + 3"]>
func.func @concat(%a: tensor<?xf32, ["n"]>, %b: tensor<3xf32>) {
  %r = "terrace.concat"(%a, %b) {axis = 0}
    : (tensor<?xf32, ["n"]>, tensor<3xf32>) -> tensor<?xf32, ["n + 3"]>
  return
}

// CHECK-LABEL: func @pad(
// CHECK-SAME: %[[A:[^:]+]]: tensor<4xf32>, %[[B:[^:]+]]: tensor<f32>
// CHECK-NEXT: "terrace.pad"(%[[A]], %[[B]]) {high = [2], low = ["n"], mode = "edge"}
// CHECK-SAME: -> tensor<?xf32, ["n + 6"]>
func.func @pad(%a: tensor<4xf32>, %b: tensor<f32>) {
  %r = "terrace.pad"(%a, %b) {low = ["n"], high = [2], mode = "edge"}
    : (tensor<4xf32>, tensor<f32>) -> tensor<?xf32, ["n + 6"]>
  return
}

// CHECK-LABEL: func @gather(
// CHECK-SAME: %[[A:[^:]+]]: tensor<9x4xf32>, %[[B:[^:]+]]: tensor<2xi64>
// CHECK-NEXT: "terrace.gather"(%[[A]], %[[B]]) {axis = 0 : i64, wrap = true}
// CHECK-SAME: -> tensor<2x4xf32>
func.func @gather(%a: tensor<9x4xf32>, %b: tensor<2xi64>) {
  %r = "terrace.gather"(%a, %b) {axis = 0, wrap = true}
    : (tensor<9x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>
  return
}

// CHECK-LABEL: func @nonzero(
// CHECK-SAME: %[[A:[^:]+]]: tensor<2x3xi1>
// CHECK-NEXT: "terrace.nonzero"(%[[A]])
// CHECK-SAME: -> tensor<?x2xi64, ["_0", 2]>
func.func @nonzero(%a: tensor<2x3xi1>) {
  %r = "terrace.nonzero"(%a) : (tensor<2x3xi1>) -> tensor<?x2xi64, ["_0", 2]>
  return
}

// CHECK-LABEL: func @bitcast(
// CHECK-SAME: %[[A:[^:]+]]: tensor<4xf32>
// CHECK-NEXT: "terrace.bitcast"(%[[A]])
// CHECK-SAME: -> tensor<4xi32>
func.func @bitcast(%a: tensor<4xf32>) {
  %r = "terrace.bitcast"(%a) : (tensor<4xf32>) -> tensor<4xi32>
  return
}

// CHECK-LABEL: func @scatter(
// CHECK-SAME: %[[A:[^:]+]]: tensor<9x4xf32>, %[[B:[^:]+]]: tensor<2xi64>, %[[C:[^:]+]]: tensor<2x4xf32>
// CHECK-NEXT: "terrace.scatter"(%[[A]], %[[B]], %[[C]]) {kind = "replace", wrap = true}
// CHECK-SAME: -> tensor<9x4xf32>
func.func @scatter(%a: tensor<9x4xf32>, %b: tensor<2xi64>, %c: tensor<2x4xf32>) {
  %r = "terrace.scatter"(%a, %b, %c) {kind = "replace", wrap = true}
    : (tensor<9x4xf32>, tensor<2xi64>, tensor<2x4xf32>) -> tensor<9x4xf32>
  return
}

// CHECK-LABEL: func @scan(
// CHECK-SAME: %[[A:[^:]+]]: tensor<2x9xf32>
// CHECK-NEXT: "terrace.scan"(%[[A]]) {kind = "add"}
// CHECK-SAME: -> tensor<2x9xf32>
func.func @scan(%a: tensor<2x9xf32>) {
  %r = "terrace.scan"(%a) {kind = "add"} : (tensor<2x9xf32>) -> tensor<2x9xf32>
  return
}

// CHECK-LABEL: func @argsort(
// CHECK-SAME: %[[A:[^:]+]]: tensor<2x9xf32>
// CHECK-NEXT: "terrace.argsort"(%[[A]]) {descending = false}
// CHECK-SAME: -> tensor<2x9xi64>
func.func @argsort(%a: tensor<2x9xf32>) {
  %r = "terrace.argsort"(%a) {descending = false} : (tensor<2x9xf32>) -> tensor<2x9xi64>
  return
}

// CHECK-LABEL: func @nms(
// CHECK-SAME: %[[A:[^:]+]]: tensor<1x9x4xf32>, %[[B:[^:]+]]: tensor<1x9xi1>, %[[C:[^:]+]]: tensor<f32>, %[[D:[^:]+]]: tensor<i64>
// CHECK-NEXT: "terrace.nms"(%[[A]], %[[B]], %[[B]], %[[C]], %[[D]])
// CHECK-SAME: -> tensor<1x9xi1>
func.func @nms(%a: tensor<1x9x4xf32>, %b: tensor<1x9xi1>, %c: tensor<f32>, %d: tensor<i64>) {
  %r = "terrace.nms"(%a, %b, %b, %c, %d)
    : (tensor<1x9x4xf32>, tensor<1x9xi1>, tensor<1x9xi1>, tensor<f32>, tensor<i64>) -> tensor<1x9xi1>
  return
}

// CHECK-LABEL: func @reduce(
// CHECK-SAME: %[[A:[^:]+]]: tensor<2x3xf32>
// CHECK-NEXT: "terrace.reduce"(%[[A]]) {axes = [1], kind = "add"}
// CHECK-SAME: -> tensor<2x1xf32>
func.func @reduce(%a: tensor<2x3xf32>) {
  %r = "terrace.reduce"(%a) {kind = "add", axes = [1]} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  return
}

// CHECK-LABEL: func @pool(
// CHECK-SAME: %[[A:[^:]+]]: tensor<1x?x3xf32, [1, "n", 3]>
// CHECK-NEXT: "terrace.pool"(%[[A]]) {dilations = [1], kind = "max", strides = [2], window = [2]}
// CHECK-SAME: -> tensor<1x?x3xf32, [1, "n // 2", 3]>
func.func @pool(%a: tensor<1x?x3xf32, [1, "n", 3]>) {
  %r = "terrace.pool"(%a) {kind = "max", window = [2], strides = [2], dilations = [1]}
    : (tensor<1x?x3xf32, [1, "n", 3]>) -> tensor<1x?x3xf32, [1, "n // 2", 3]>
  return
}

// CHECK-LABEL: func @adaptive_pool(
// CHECK-SAME: %[[A:[^:]+]]: tensor<1x7x3xf32>
// CHECK-NEXT: "terrace.adaptive_pool"(%[[A]]) {kind = "add"}
// CHECK-SAME: -> tensor<1x2x3xf32>
func.func @adaptive_pool(%a: tensor<1x7x3xf32>) {
  %r = "terrace.adaptive_pool"(%a) {kind = "add"} : (tensor<1x7x3xf32>) -> tensor<1x2x3xf32>
  return
}

// CHECK-LABEL: func @pack(
// CHECK-SAME: %[[A:[^:]+]]: tensor<64x40xf32>
// CHECK-NEXT: "terrace.pack"(%[[A]]) {axis = 0 : i64, width = 16 : i64}
// CHECK-SAME: -> tensor<3x64x16xf32>
func.func @pack(%a: tensor<64x40xf32>) {
  %r = "terrace.pack"(%a) {width = 16, axis = 0} : (tensor<64x40xf32>) -> tensor<3x64x16xf32>
  return
}

// CHECK-LABEL: func @matmul(
// CHECK-SAME: %[[A:[^:]+]]: tensor<2x64xf32>, %[[B:[^:]+]]: tensor<3x64x16xf32>
// CHECK-NEXT: "terrace.matmul"(%[[A]], %[[B]]) {packed = true}
// CHECK-SAME: -> tensor<2x40xf32>
func.func @matmul(%a: tensor<2x64xf32>, %b: tensor<3x64x16xf32>) {
  %r = "terrace.matmul"(%a, %b) {packed = true}
    : (tensor<2x64xf32>, tensor<3x64x16xf32>) -> tensor<2x40xf32>
  return
}

// CHECK-LABEL: func @conv(
// CHECK-SAME: %[[A:[^:]+]]: tensor<1x8x6xf32>, %[[B:[^:]+]]: tensor<2x3x4xf32>
// CHECK-NEXT: "terrace.conv"(%[[A]], %[[B]]) {dilations = [1], groups = 2 : i64, packed = false, strides = [1]}
// CHECK-SAME: -> tensor<1x7x4xf32>
func.func @conv(%a: tensor<1x8x6xf32>, %b: tensor<2x3x4xf32>) {
  %r = "terrace.conv"(%a, %b) {strides = [1], dilations = [1], groups = 2, packed = false}
    : (tensor<1x8x6xf32>, tensor<2x3x4xf32>) -> tensor<1x7x4xf32>
  return
}

// CHECK-LABEL: func @require(
// CHECK-NEXT: "terrace.require"() {condition = "(m == n)", message = "{} is not {}", values = ["m", "n"]}
// CHECK-SAME: -> ()
func.func @require() {
  "terrace.require"() {condition = "(m == n)", message = "{} is not {}", values = ["m", "n"]}
    : () -> ()
  return
}

// CHECK-LABEL: func @read_sizes(
// CHECK-SAME: %[[A:[^:]+]]: tensor<2xi64>
// CHECK-NEXT: "terrace.read_sizes"(%[[A]]) {symbols = ["_v0", "_1"]}
// CHECK-SAME: -> ()
func.func @read_sizes(%a: tensor<2xi64>) {
  "terrace.read_sizes"(%a) {symbols = ["_v0", "_1"]} : (tensor<2xi64>) -> ()
  return
}

// CHECK-LABEL: func @generalize(
// CHECK-SAME: %[[A:[^:]+]]: tensor<3x4xf32>
// CHECK-NEXT: "terrace.generalize"(%[[A]])
// CHECK-SAME: -> tensor<?x4xf32, ["_0", 4]>
func.func @generalize(%a: tensor<3x4xf32>) {
  %r = "terrace.generalize"(%a) : (tensor<3x4xf32>) -> tensor<?x4xf32, ["_0", 4]>
  return
}

// CHECK-LABEL: func @check(
// CHECK-SAME: %[[A:[^:]+]]: i1, %[[B:[^:]+]]: index
// CHECK-NEXT: "terrace.check"(%[[A]], %[[B]]) {message = "bad index {}"}
// CHECK-SAME: -> ()
func.func @check(%a: i1, %b: index) {
  "terrace.check"(%a, %b) {message = "bad index {}"} : (i1, index) -> ()
  return
}

// CHECK-LABEL: func @weights(
// CHECK-NEXT: "terrace.weights"()
// CHECK-SAME: -> memref<4096xi8>
func.func @weights() {
  %r = "terrace.weights"() : () -> memref<4096xi8>
  return
}

// CHECK-LABEL: func @arena(
// CHECK-SAME: %[[A:[^:]+]]: index
// CHECK-NEXT: "terrace.arena"(%[[A]])
// CHECK-SAME: -> memref<?xi8>
func.func @arena(%a: index) {
  %r = "terrace.arena"(%a) : (index) -> memref<?xi8>
  return
}

// CHECK-LABEL: func @alloc(
// CHECK-SAME: %[[A:[^:]+]]: index
// CHECK-NEXT: "terrace.alloc"(%[[A]])
// CHECK-SAME: -> memref<?x4xf32>
func.func @alloc(%a: index) {
  %r = "terrace.alloc"(%a) : (index) -> memref<?x4xf32>
  return
}

// CHECK-LABEL: func @free(
// CHECK-SAME: %[[A:[^:]+]]: memref<?x4xf32>
// CHECK-NEXT: "terrace.free"(%[[A]])
// CHECK-SAME: -> ()
func.func @free(%a: memref<?x4xf32>) {
  "terrace.free"(%a) : (memref<?x4xf32>) -> ()
  return
}

// CHECK-LABEL: func @output(
// CHECK-SAME: %[[A:[^:]+]]: index
// CHECK-NEXT: "terrace.output"(%[[A]]) {position = 0 : i64}
// CHECK-SAME: -> memref<?xf32>
func.func @output(%a: index) {
  %r = "terrace.output"(%a) {position = 0} : (index) -> memref<?xf32>
  return
}

// CHECK-LABEL: func @launch(
// CHECK-SAME: %[[TASKS:[^:]+]]: index
// CHECK-NEXT: "terrace.launch"(%[[TASKS]]) ({
// CHECK-NEXT: ^bb0(%[[TASK:[^:]+]]: index):
// CHECK-NEXT: call @kernel(%[[TASK]])
func.func @launch(%tasks: index) {
  "terrace.launch"(%tasks) ({
  ^bb0(%task: index):
    func.call @kernel(%task) : (index) -> ()
  }) : (index) -> ()
  return
}
func.func private @kernel(index)

// CHECK-LABEL: func @the_released_name_of_nms(
// CHECK: "terrace.nms"
func.func @the_released_name_of_nms(%b: tensor<1x9x4xf32>, %c: tensor<1x9xi1>, %t: tensor<f32>, %n: tensor<i64>) -> tensor<1x9xi1> {
  %r = "terrace.suppress"(%b, %c, %c, %t, %n) : (tensor<1x9x4xf32>, tensor<1x9xi1>, tensor<1x9xi1>, tensor<f32>, tensor<i64>) -> tensor<1x9xi1>
  return %r : tensor<1x9xi1>
}
