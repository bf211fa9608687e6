seed: 7
output_dir: sft-out
model:
  vocab_size: 96
  hidden_size: 32
  intermediate_size: 64
  num_hidden_layers: 1
  initializer_range: 0.1
  num_attention_heads: 4
  num_key_value_heads: 2
  max_position_embeddings: 64
  pad_token_id: 0
lora:
  r: 4
  lora_alpha: 8
  lora_dropout: 0.0
  target_modules: [q_proj, v_proj]
train:
  max_steps: 6
  per_device_train_batch_size: 4
  learning_rate: 0.005
  logging_steps: 2
