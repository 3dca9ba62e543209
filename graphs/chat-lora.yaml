# Teaches a chat model your conversations with LoRA, with loss on the answers only.
# Each record has "messages": [{"role": "user", "content": …}, {"role": "assistant", "content": …}].
# For ShareGPT's layout: --set field=conversations
name: chat-lora
vars:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  data: chats/*.jsonl
  field: messages
  length: 1024
stages:
  fetch:       {paths: "${data}"}
  decompress:  {in: fetch}
  parse:       {in: decompress, messages: "${field}"}
  tokenize:    {in: parse, tokenizer: "${model}"}
  split:       {in: tokenize, parts: {train: 0.95, valid: 0.05}}

  pack:        {in: split.train, length: "${length}"}
  cache:       {in: pack}
  batch:       {in: cache, size: 8}

  valid_pack:  {use: pack, in: split.valid, length: "${length}"}
  valid_cache: {use: cache, in: valid_pack}
  valid_batch: {use: batch, in: valid_cache, size: 8}

  step:
    in: batch
    model: ${model}
    epochs: 3
    lora: {rank: 16, alpha: 32, dropout: 0.05, targets: all-linear}
    optimizer: {type: adamw, lr: 2e-4}
    schedule: {type: cosine, warmup: 0.03}
  eval:        {in: step, data: valid_batch, every: 0.25 epoch, patience: 4}
  sample:      {in: eval, prompts: ["What can you help me with?"], temperature: 0}
  checkpoint:  {in: sample}
