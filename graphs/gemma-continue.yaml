# Continues Gemma 2B's pretraining on folders of text. The hub needs HF_TOKEN for this model.
#   flow run graphs/gemma-continue.yaml --set 'data=[news, books]' --set valid=held-out
#
# Options: --set step.recompute=true, --set eval.every=100, --profile, --check-repro, and `flow eval`
# to evaluate only.
name: gemma-continue
vars:
  model: google/gemma-2b
  data: [data/train]
  valid: data/valid
  length: 2048
stages:
  fetch:            {paths: "${data}"}
  decompress:       {in: fetch}
  parse:            {in: decompress}
  tokenize:         {in: parse, tokenizer: "${model}"}
  pack:             {in: tokenize, length: "${length}"}
  cache:            {in: pack}
  batch:            {in: cache, size: 96}

  valid_fetch:      {use: fetch, paths: "${valid}"}
  valid_decompress: {use: decompress, in: valid_fetch}
  valid_parse:      {use: parse, in: valid_decompress}
  valid_tokenize:   {use: tokenize, in: valid_parse, tokenizer: "${model}"}
  valid_pack:       {use: pack, in: valid_tokenize, length: "${length}"}
  valid_cache:      {use: cache, in: valid_pack}
  valid_batch:      {use: batch, in: valid_cache, size: 96}

  step:
    in: batch
    model: ${model}
    steps: 2100
    micro_batch: 1
    optimizer: {type: adamw, lr: 2e-5, betas: [0.9, 0.95], weight_decay: 0.1}
    schedule: {type: cosine, warmup: 0.02, min_lr: 2e-6}
  eval:             {in: step, data: valid_batch, every: never}
  checkpoint:       {in: eval, every: 1000}
