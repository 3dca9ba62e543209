# Turns a corpus into packed Arrow shards that datasets.load_from_disk opens. It needs no libtorch.
# flow run graphs/prepare.yaml --set 'data=corpus/*.jsonl.zst' --set tokenizer=NAME
name: prepare
vars:
  data: data/*
  field: text
  tokenizer: openai-community/gpt2
  length: 1024
  out: prepared
stages:
  fetch:       {paths: "${data}"}
  decompress:  {in: fetch}
  parse:       {in: decompress, field: "${field}"}
  tokenize:    {in: parse, tokenizer: "${tokenizer}"}
  # With the tokens cached file by file, adding a file tokenizes that file alone.
  tokens:      {use: cache, in: tokenize}
  split:       {in: tokens, parts: {train: 0.99, valid: 0.01}}

  pack:        {in: split.train, length: "${length}"}
  cache:       {in: pack, dir: "${out}/train"}

  valid_pack:  {use: pack, in: split.valid, length: "${length}"}
  valid_cache: {use: cache, in: valid_pack, dir: "${out}/valid"}
