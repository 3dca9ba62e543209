# Fine-tunes distilgpt2 on this checkout's own code and docs. Run it from the checkout's root.
# For your files: flow run graphs/quickstart.yaml --set 'data=notes/**/*.txt' --dir runs/notes
name: quickstart
vars:
  model: distilbert/distilgpt2
  data: "{cmd,docs,formats,internal,pipeline,stages}/**/*.{go,md}"
stages:
  fetch:       {paths: "${data}"}
  decompress:  {in: fetch}
  parse:       {in: decompress}
  tokenize:    {in: parse, tokenizer: "${model}"}
  split:       {in: tokenize, parts: {train: 0.9, valid: 0.1}}

  pack:        {in: split.train, length: 256}
  cache:       {in: pack}
  batch:       {in: cache, size: 4}

  valid_pack:  {use: pack, in: split.valid, length: 256}
  valid_cache: {use: cache, in: valid_pack}
  valid_batch: {use: batch, in: valid_cache, size: 4}

  step:
    in: batch
    model: ${model}
    steps: 30
    optimizer: {type: adamw, lr: 3e-4, weight_decay: 0.01}
    schedule: {type: cosine, warmup: 3, min_lr: 3e-5}
  eval:        {in: step, data: valid_batch, batches: 6, every: never}
  sample:      {in: eval, prompts: ["func ("], every: never, top_k: 20, min_tokens: 40, max_tokens: 40}
  checkpoint:  {in: sample, keep: 1}
