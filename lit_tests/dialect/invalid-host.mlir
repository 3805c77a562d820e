// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @require_placeholders() {
  // expected-error @below {{has 1 values for 2 placeholders}}
  "terrace.require"() {condition = "n", message = "{} or {}", values = ["n"]} : () -> ()
  return
}

// -----

func.func @sizes_from_floats(%a: tensor<1xf32>) {
  // expected-error @below {{cannot read sizes from float32[1]}}
  "terrace.read_sizes"(%a) {symbols = ["_v0"]} : (tensor<1xf32>) -> ()
  return
}

// -----

func.func @too_few_symbols(%a: tensor<2xi64>) {
  // expected-error @below {{needs a symbol for each element}}
  "terrace.read_sizes"(%a) {symbols = ["_v0"]} : (tensor<2xi64>) -> ()
  return
}

// -----

func.func @defines_a_user_symbol(%a: tensor<1xi64>) {
  // expected-error @below {{can only define data symbols}}
  "terrace.read_sizes"(%a) {symbols = ["n"]} : (tensor<1xi64>) -> ()
  return
}

// -----

func.func @generalize_to_a_user_symbol(%a: tensor<3xf32>) {
  // expected-error @below {{cannot pass float32[3] as float32[n]}}
  %r = "terrace.generalize"(%a) : (tensor<3xf32>) -> tensor<?xf32, ["n"]>
  return
}

// -----

func.func @check_condition(%a: i32) {
  // expected-error @below {{needs an i1 condition}}
  "terrace.check"(%a) {message = "no"} : (i32) -> ()
  return
}

// -----

func.func @check_values(%a: i1, %b: i64) {
  // expected-error @below {{needs index operands}}
  "terrace.check"(%a, %b) {message = "{}"} : (i1, i64) -> ()
  return
}

// -----

func.func @check_placeholders(%a: i1) {
  // expected-error @below {{has 0 values for 1 placeholders}}
  "terrace.check"(%a) {message = "{}"} : (i1) -> ()
  return
}

// -----

func.func @arena_of_tensor() {
  // expected-error @below {{must give a memref, not tensor<4xf32>}}
  %r = "terrace.arena"() : () -> tensor<4xf32>
  return
}

// -----

func.func @alloc_without_size() {
  // expected-error @below {{needs each dynamic size}}
  %r = "terrace.alloc"() : () -> memref<?xf32>
  return
}

// -----

func.func @output_with_extra_size(%a: index) {
  // expected-error @below {{needs each dynamic size}}
  %r = "terrace.output"(%a) {position = 0} : (index) -> memref<4xf32>
  return
}

// -----

func.func @launch_without_call(%a: index) {
  // expected-error @below {{must hold one call, whose last operand is the task}}
  "terrace.launch"(%a) ({ ^bb0(%task: index): }) : (index) -> ()
  return
}

// -----

func.func @transfer_keeps_the_type(%a: memref<2xf32>, %b: memref<3xf32>) {
  // expected-error @below {{needs two like memrefs}}
  "terrace.transfer"(%a, %b) : (memref<2xf32>, memref<3xf32>) -> ()
  return
}
