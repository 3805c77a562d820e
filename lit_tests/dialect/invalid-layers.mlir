// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @too_few_keys(%x: tensor<80xf32>) {
  %r = "terrace.repeat"(%x) ({
  ^bb0(%h: tensor<80xf32>):
    // expected-error @below {{needs a key for each layer}}
    %w = "terrace.layer_weight"() {keys = ["a", "b"]} : () -> tensor<80xf32>
    "terrace.yield"(%w) : (tensor<80xf32>) -> ()
  }) {count = 3, names = []} : (tensor<80xf32>) -> tensor<80xf32>
  return
}

// -----

func.func @another_type(%x: tensor<80xf32>, %y: tensor<8xf32>) {
  // expected-error @below {{must take and give tensors of one type}}
  %r = "terrace.repeat"(%x) ({
  ^bb0(%h: tensor<80xf32>):
    "terrace.yield"(%y) : (tensor<8xf32>) -> ()
  }) {count = 2, names = []} : (tensor<80xf32>) -> tensor<80xf32>
  return
}
