# Teaches BERT a new field, with new tokens, by masked tokens and next-sentence prediction.
# shards is a file that lists the data's files, one on each line. Each is a pickled list of
# (first sentence, second sentence, label), where 0 says that the second follows the first.
# For plain text instead: --set field=null --set columns=null --set second=null --set label=null
name: bert-domain
vars:
  model: google-bert/bert-base-uncased
  shards: data/shards.txt
  tokens: data/tokens.pkl
  probes: data/probes.txt
  length: 128
  field: "0"
  columns: {"1": string, "2": int}
  second: "1"
  label: "2"
stages:
  fetch:          {list: "${shards}"}
  decompress:     {in: fetch}
  parse:          {in: decompress, field: "${field}", columns: "${columns}"}
  split:          {in: parse, parts: {train: 0.98, valid: 0.02}}

  pair:           {in: split.train, second: "${second}", label: "${label}", length: "${length}"}
  tokenize:       {in: pair, tokenizer: "${model}", add_tokens: "${tokens}"}
  pack:           {in: tokenize, length: "${length}", mode: single}
  cache:          {in: pack}
  batch:          {in: cache, size: 64}
  mask:           {in: batch}

  valid_pair:     {use: pair, in: split.valid, second: "${second}", label: "${label}", length: "${length}"}
  valid_tokenize: {use: tokenize, in: valid_pair, tokenizer: "${model}", add_tokens: "${tokens}"}
  valid_pack:     {use: pack, in: valid_tokenize, length: "${length}", mode: single}
  valid_cache:    {use: cache, in: valid_pack}
  valid_batch:    {use: batch, in: valid_cache, size: 64}
  valid_mask:     {use: mask, in: valid_batch}

  step:
    in: mask
    model: ${model}
    epochs: 40
    optimizer: {type: adamw, lr: 1e-6, betas: [0.9, 0.999], eps: 1e-6, weight_decay: 0.01}
  eval:           {in: step, data: valid_mask}
  probe:          {in: eval, lines: "${probes}", every: 100}
  checkpoint:     {in: probe, every: 0.1 epoch}
