name: t
vars: {model: m}
stages:
  fetch:       {paths: "data/*.jsonl"}
  parse:       {in: fetch}
  tokenize:    {in: parse, tokenizer: "${model}"}
  split:       {in: tokenize, parts: {train: 0.8, valid: 0.2}}
  pack:        {in: split.train, length: 64}
  cache:       {in: pack}
  batch:       {in: cache, size: 4}
  valid_pack:  {use: pack, in: split.valid, length: 64}
  valid_cache: {use: cache, in: valid_pack}
  valid_batch: {use: batch, in: valid_cache, size: 4}
  step:
    in: batch
    model: ${model}
    steps: 6
    threads: 1
    precision: fp32
    optimizer: {lr: 3e-3, weight_decay: 0.01}
    schedule: {type: cosine, warmup: 2, min_lr: 1e-4}
  eval:        {in: step, data: valid_batch, every: 4, batches: 2}
  checkpoint:  {in: eval, every: 2}
