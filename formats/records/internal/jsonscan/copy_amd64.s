#include "textflag.h"

// func copyAVX2(out, in []byte) (written, read int, high bool)
TEXT ·copyAVX2(SB), NOSPLIT, $0-65
	MOVQ         out_base+0(FP), DI
	MOVQ         in_base+24(FP), SI
	MOVQ         in_len+32(FP), R8
	LEAQ         -34(SI)(R8*1), R8
	LEAQ         ·escapes(SB), R9
	MOVL         $0x5c2002, AX
	VMOVD        AX, X3
	VPBROADCASTB X3, Y1 // 2, as in special
	VPSRLD       $8, X3, X3
	VPBROADCASTB X3, Y2 // a space
	VPSRLD       $8, X3, X3
	VPBROADCASTB X3, Y3 // a backslash
	VPXOR        Y7, Y7, Y7

next:
	CMPQ      SI, R8
	JA        done
	VMOVDQU   (SI), Y0
	VMOVDQU   Y0, (DI)
	VPOR      Y0, Y7, Y7
	VPXOR     Y0, Y1, Y4
	VPMINUB   Y4, Y2, Y5
	VPCMPEQB  Y4, Y5, Y4
	VPCMPEQB  Y0, Y3, Y5
	VPOR      Y4, Y5, Y4
	VPMOVMSKB Y4, AX
	TESTL     AX, AX
	JNZ       stop
	ADDQ      $32, SI
	ADDQ      $32, DI
	JMP       next

stop:
	TZCNTL  AX, AX
	ADDQ    AX, SI
	ADDQ    AX, DI
	CMPB    (SI), $0x5c
	JNE     done
	MOVBLZX 1(SI), AX
	MOVBLZX (R9)(AX*1), AX
	TESTL   AX, AX
	JZ      done
	MOVB    AX, (DI)
	ADDQ    $2, SI
	INCQ    DI
	JMP     next

done:
	SUBQ      out_base+0(FP), DI
	SUBQ      in_base+24(FP), SI
	MOVQ      DI, written+48(FP)
	MOVQ      SI, read+56(FP)
	VPMOVMSKB Y7, AX
	TESTL     AX, AX
	SETNE     high+64(FP)
	VZEROUPPER
	RET
