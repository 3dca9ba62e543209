// The loops for the instruction set FLOW_ISA.
#include "adamw.h"
#include "attention.h"
#include "product.h"
#include "rows.h"

namespace flow::cpu::FLOW_ISA {

extern const Loops loops = {
    product,     column_sums, quantize_rows,      norm,         norm_backward, activate, activate_backward, rotary,
    dropout_add, attention,   attention_backward, softmax_loss, sum_squares,   adamw,    adamw8,
};

}  // namespace flow::cpu::FLOW_ISA
