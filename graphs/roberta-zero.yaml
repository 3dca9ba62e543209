# Pretrains an encoder on masked tokens alone, from HDF5 shards that were masked beforehand, shard
# by shard. It needs the system's libhdf5. To go on from the model's weights: --set step.init=pretrained
name: roberta-zero
vars:
  model: FacebookAI/roberta-base
  data: data/train/*.h5
  valid: data/valid/*.h5
  length: 512
stages:
  fetch:       {paths: "${data}"}
  parse:       {in: fetch, format: hdf5}
  pack:        {in: parse, length: "${length}", mode: single}
  cache:       {in: pack}
  batch:       {in: cache, size: 256, by_file: true}

  valid_fetch: {use: fetch, paths: "${valid}"}
  valid_parse: {use: parse, in: valid_fetch, format: hdf5}
  valid_pack:  {use: pack, in: valid_parse, length: "${length}", mode: single}
  valid_cache: {use: cache, in: valid_pack}
  valid_batch: {use: batch, in: valid_cache, size: 256}

  step:
    in: batch
    model: ${model}
    init: random
    objective: mlm
    epochs: 10
    precision: fp16
    optimizer: {type: adamw, lr: 6e-4, betas: [0.9, 0.98], eps: 1e-6, weight_decay: 0.01}
    schedule: {type: linear, warmup: 0.06}
  eval:        {in: step, data: valid_batch, every: file}
  checkpoint:  {in: eval, every: file}
