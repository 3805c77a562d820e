// RUN: terrace-opt %s --prepare-weights | FileCheck %s

func.func private @kernel(%from: memref<100xf32>, %to: memref<100xf32>) attributes {terrace.kernel} {
  return
}

// Only the second result outlives the first call.
// CHECK-LABEL: func @main(
// CHECK: "terrace.prepared"() : () -> memref<400xi8>
// CHECK: %[[FIRST:.+]] = "terrace.unprepared"
// CHECK: %[[KEPT:.+]] = memref.view
// CHECK: scf.if %[[FIRST]]
// CHECK-NEXT: call @kernel
// CHECK: scf.if %[[FIRST]]
// CHECK-NEXT: call @kernel(%{{.+}}, %[[KEPT]])
// CHECK: }
// CHECK: call @kernel(%[[KEPT]], %arg0)
func.func @main(%out: memref<100xf32>) {
  %w = "terrace.weight"() {key = "w"} : () -> memref<100xf32>
  %between = "terrace.alloc"() : () -> memref<100xf32>
  %kept = "terrace.alloc"() : () -> memref<100xf32>
  call @kernel(%w, %between) : (memref<100xf32>, memref<100xf32>) -> ()
  call @kernel(%between, %kept) : (memref<100xf32>, memref<100xf32>) -> ()
  call @kernel(%kept, %out) : (memref<100xf32>, memref<100xf32>) -> ()
  return
}
