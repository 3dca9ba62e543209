#include "textflag.h"

DATA bitOf<>+0(SB)/8, $0x8040201008040201
DATA bitOf<>+8(SB)/8, $0
GLOBL bitOf<>(SB), RODATA, $16

// CLASS stores the mask of class c. A byte's low half picks a row of the class's table, and its high half a bit.
#define CLASS(c) \
	VBROADCASTI128 (16*c)(DX), Y4 \
	VPSHUFB   Y0, Y4, Y5 \
	VPSHUFB   Y1, Y4, Y6 \
	VPAND     Y2, Y5, Y5 \
	VPAND     Y3, Y6, Y6 \
	VPCMPEQB  Y7, Y5, Y5 \
	VPCMPEQB  Y7, Y6, Y6 \
	VPMOVMSKB Y5, AX \
	VPMOVMSKB Y6, BX \
	SHLQ      $32, BX \
	ORQ       BX, AX \
	NOTQ      AX \
	MOVQ      AX, (8*c)(DI)

// func classifyAVX2(m *masks, w *[Window]byte, tables *[high][16]byte)
TEXT ·classifyAVX2(SB), NOSPLIT, $0-24
	MOVQ           m+0(FP), DI
	MOVQ           w+8(FP), SI
	MOVQ           tables+16(FP), DX
	VMOVDQU        (SI), Y0
	VMOVDQU        32(SI), Y1
	VPCMPEQB       Y4, Y4, Y4
	VPSRLW         $12, Y4, Y4
	VPACKUSWB      Y4, Y4, Y4 // 15 in each byte
	VBROADCASTI128 bitOf<>(SB), Y5
	VPSRLW         $4, Y0, Y2
	VPSRLW         $4, Y1, Y3
	VPAND          Y4, Y2, Y2
	VPAND          Y4, Y3, Y3
	VPSHUFB        Y2, Y5, Y2
	VPSHUFB        Y3, Y5, Y3
	VPXOR          Y7, Y7, Y7
	CLASS(0)
	CLASS(1)
	CLASS(2)
	CLASS(3)
	CLASS(4)
	CLASS(5)
	VPMOVMSKB      Y0, AX
	VPMOVMSKB      Y1, BX
	SHLQ           $32, BX
	ORQ            BX, AX
	MOVQ           AX, 48(DI)
	VZEROUPPER
	RET
