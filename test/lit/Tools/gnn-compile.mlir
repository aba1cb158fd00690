// RUN: rm -f %t && gnn-compile %s --target=sm_90 -o %t && head -c 4 %t | FileCheck %s --check-prefix=MAGIC
// MAGIC: GNNC

// A failure leaves the old output as it was.
// RUN: cp %t %t.before && not gnn-compile %s --target=sm_70 -o %t 2>&1 | FileCheck %s --check-prefix=TARGET
// RUN: cmp %t %t.before
// TARGET: unknown target 'sm_70'

// RUN: not gnn-compile %t.absent 2>&1 | FileCheck %s --check-prefix=ABSENT
// ABSENT: cannot open input file

// RUN: printf '\357\273\277' > %t.bom && cat %s >> %t.bom
// RUN: gnn-opt %t.bom | FileCheck %s --check-prefix=BOM
// BOM: func.func @copy

func.func @copy(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}
