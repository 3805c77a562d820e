// RUN: terrace-opt %s --split-input-file --verify-diagnostics

func.func @one_type(%q: tensor<4x8x16xf16>, %k: tensor<2x9x16xf16>, %v: tensor<2x9x16xf32>, %s: tensor<f32>, %m: tensor<1x8x9xi1>, %b: tensor<1x1x1xf32>) {
  // expected-error @below {{of one float type}}
  %r = "terrace.attention"(%q, %k, %v, %s, %m, %s, %b) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]} : (tensor<4x8x16xf16>, tensor<2x9x16xf16>, tensor<2x9x16xf32>, tensor<f32>, tensor<1x8x9xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x8x16xf16>
  return
}

// -----

func.func @a_value_for_each_key(%q: tensor<4x8x16xf16>, %k: tensor<2x9x16xf16>, %v: tensor<2x7x16xf16>, %s: tensor<f32>, %m: tensor<1x8x9xi1>, %b: tensor<1x1x1xf32>) {
  // expected-error @below {{cannot attend to}}
  %r = "terrace.attention"(%q, %k, %v, %s, %m, %s, %b) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]} : (tensor<4x8x16xf16>, tensor<2x9x16xf16>, tensor<2x7x16xf16>, tensor<f32>, tensor<1x8x9xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x8x16xf16>
  return
}

// -----

func.func @whole_groups(%q: tensor<4x8x16xf16>, %k: tensor<3x9x16xf16>, %v: tensor<3x9x16xf16>, %s: tensor<f32>, %m: tensor<1x8x9xi1>, %b: tensor<1x1x1xf32>) {
  // expected-error @below {{4 heads cannot share 3 keys}}
  %r = "terrace.attention"(%q, %k, %v, %s, %m, %s, %b) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]} : (tensor<4x8x16xf16>, tensor<3x9x16xf16>, tensor<3x9x16xf16>, tensor<f32>, tensor<1x8x9xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x8x16xf16>
  return
}

// -----

func.func @a_wide_scale(%q: tensor<4x8x16xf16>, %k: tensor<2x9x16xf16>, %v: tensor<2x9x16xf16>, %s: tensor<f16>, %m: tensor<1x8x9xi1>, %b: tensor<1x1x1xf32>) {
  // expected-error @below {{needs a scale and fill}}
  %r = "terrace.attention"(%q, %k, %v, %s, %m, %s, %b) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]} : (tensor<4x8x16xf16>, tensor<2x9x16xf16>, tensor<2x9x16xf16>, tensor<f16>, tensor<1x8x9xi1>, tensor<f16>, tensor<1x1x1xf32>) -> tensor<4x8x16xf16>
  return
}

// -----

func.func @a_mask_like_the_scores(%q: tensor<4x8x16xf16>, %k: tensor<2x9x16xf16>, %v: tensor<2x9x16xf16>, %s: tensor<f32>, %m: tensor<1x9x8xi1>, %b: tensor<1x1x1xf32>) {
  // expected-error @below {{cannot mask with}}
  %r = "terrace.attention"(%q, %k, %v, %s, %m, %s, %b) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 1, 2]} : (tensor<4x8x16xf16>, tensor<2x9x16xf16>, tensor<2x9x16xf16>, tensor<f32>, tensor<1x9x8xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x8x16xf16>
  return
}

// -----

func.func @columns_stay_last(%q: tensor<4x8x16xf16>, %k: tensor<2x9x16xf16>, %v: tensor<2x9x16xf16>, %s: tensor<f32>, %m: tensor<1x8x9xi1>, %b: tensor<1x1x1xf32>) {
  // expected-error @below {{must permute all axes but the last}}
  %r = "terrace.attention"(%q, %k, %v, %s, %m, %s, %b) {cap = 0.0, causal = false, past = 0, zeros = "never", order = [0, 2, 1]} : (tensor<4x8x16xf16>, tensor<2x9x16xf16>, tensor<2x9x16xf16>, tensor<f32>, tensor<1x8x9xi1>, tensor<f32>, tensor<1x1x1xf32>) -> tensor<4x16x8xf16>
  return
}
