"""A two-layer Qwen2, built from its configuration and trained by transformers' Trainer."""

import torch
from transformers import Qwen2Config, Qwen2ForCausalLM, Trainer, TrainingArguments

config = Qwen2Config(
    vocab_size=128,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
)
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(128, (512, 16))]
arguments = TrainingArguments(
    output_dir="qwen2-out",
    max_steps=10_000,
    learning_rate=3e-4,
    lr_scheduler_type="cosine",
    warmup_steps=500,
    weight_decay=0.1,
    max_grad_norm=1.0,
    gradient_accumulation_steps=4,
    report_to=[],
)
Trainer(model=Qwen2ForCausalLM(config), args=arguments, train_dataset=data).train()
