#include "textflag.h"

// func locate(b *batch, text *byte, ends []int, buckets *bucket, mask int, masks *keyMasks)
TEXT ·locate(SB), NOSPLIT, $0-64
	MOVQ b+0(FP), DI
	MOVQ text+8(FP), SI
	MOVQ ends_base+16(FP), R8
	MOVQ buckets+40(FP), R9
	MOVQ masks+56(FP), R10
	MOVQ $0x9e3779b97f4a7c15, R11
	MOVQ $0xd6e8feb86659fd93, R12
	MOVQ $16, R13
	XORL BX, BX // where the word starts
	XORL CX, CX // eight times its number
	MOVQ ends_len+24(FP), R15
	SHLQ $3, R15
	JZ   done

next:
	MOVQ    (R8)(CX*1), R14
	SUBQ    BX, R14
	CMPQ    R14, R13
	CMOVQHI R13, R14
	SHLQ    $5, R14
	MOVQ    (SI)(BX*1), AX
	MOVQ    8(SI)(BX*1), DX
	MOVQ    (R8)(CX*1), BX
	ANDQ    (R10)(R14*1), AX
	ANDQ    8(R10)(R14*1), DX
	ORQ     16(R10)(R14*1), DX
	MOVQ    AX, (DI)(CX*2)
	MOVQ    DX, 8(DI)(CX*2)

	// key.hash
	XORQ R11, AX
	XORQ R12, DX
	MULQ DX
	XORQ DX, AX
	ANDQ mask+48(FP), AX
	SHLQ $6, AX
	ADDQ R9, AX

	PREFETCHT0 (AX)
	MOVQ       AX, 4096(DI)(CX*1) // batch.slots
	ADDQ       $8, CX
	CMPQ       CX, R15
	JB         next

done:
	RET
