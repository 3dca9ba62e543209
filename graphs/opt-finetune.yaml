# Fine-tunes OPT-125M on the NIH ExPORTER part of The Pile.
# data is a file, a URL, or a list of mirrors of which the first that exists serves:
#   flow run graphs/opt-finetune.yaml --set 'data=[nih.jsonl.zst, "https://HOST/nih.jsonl.zst"]'
#
# Options, each one --set:
#   'step.optimizer={type: adafactor, lr: 5e-4, weight_decay: 0.01}' with step.schedule.type=constant
#   step.optimizer.type=adamw8bit
#   'step.lora={rank: 16, alpha: 32, dropout: 0.2, targets: [q_proj, v_proj]}'
#     with 'step.quantize={type: int8, threshold: 3.0}'
name: opt-finetune
vars:
  model: facebook/opt-125m
  data: NIH_ExPORTER_awarded_grant_text.jsonl.zst
  length: 512
stages:
  fetch:       {paths: ["${data}"]}
  decompress:  {in: fetch}
  parse:       {in: decompress, field: text}
  tokenize:    {in: parse, tokenizer: "${model}"}
  split:       {in: tokenize, parts: {train: 0.9, valid: 0.1}}

  pack:        {in: split.train, length: "${length}"}
  cache:       {in: pack}
  batch:       {in: cache, size: 256}

  valid_pack:  {use: pack, in: split.valid, length: "${length}"}
  valid_cache: {use: cache, in: valid_pack}
  valid_batch: {use: batch, in: valid_cache, size: 64}

  step:
    in: batch
    model: ${model}
    epochs: 30
    patience: 5
    micro_batch: 64
    precision: fp16
    recompute: true
    optimizer:
      type: adamw
      lr: 5e-4
      betas: [0.9, 0.95]
      eps: 1e-8
      clip: 1.0
      weight_decay: 0.01
      no_decay: [bias, norm, embedding, head]
    schedule: {type: cosine, warmup: 0.003, min_lr: 5e-5}
  eval:        {in: step, data: valid_batch, every: 125}
  sample:      {in: eval, prompts: ["This is"], every: 5, top_k: 50, top_p: 0.95, min_tokens: 16, max_tokens: 64}
  checkpoint:  {in: sample, every: 25}
