// RUN: terrace-opt %s --split-input-file --note-symbol-origins | FileCheck %s

// CHECK: terrace.symbol_origins = [{cause = "a count of the elements that data selects"
// CHECK-SAME: source = "'mask'", symbol = "_0"}]
func.func @a_count(%a: tensor<2x3xi1>) -> tensor<?x2xi64, ["_0", 2]> {
  %found = "terrace.nonzero"(%a) : (tensor<2x3xi1>) -> tensor<?x2xi64, ["_0", 2]> loc("mask")
  return %found : tensor<?x2xi64, ["_0", 2]>
}

// -----

// A value that is read, but is no tensor's size, leaves every shape fixed.
// CHECK-NOT: terrace.symbol_origins
// CHECK: @a_value
func.func @a_value(%a: tensor<2xi64>) -> tensor<2xi64> {
  "terrace.read_sizes"(%a) {symbols = ["_v0", "_v1"]} : (tensor<2xi64>) -> ()
  return %a : tensor<2xi64>
}
