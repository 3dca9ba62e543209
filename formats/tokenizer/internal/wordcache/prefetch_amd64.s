#include "textflag.h"

// func prefetch(slots *[Batch]*entry, n int)
TEXT ·prefetch(SB), NOSPLIT, $0-16
	MOVQ slots+0(FP), SI
	MOVQ n+8(FP), CX
	LEAQ (SI)(CX*8), CX
next:
	MOVQ (SI), AX
	PREFETCHT0 (AX)
	ADDQ $8, SI
	CMPQ SI, CX
	JB   next
	RET
