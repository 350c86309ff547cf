"""One training step of a small Llama, with Liger's kernels and without. Run it under `sanitize`."""

import torch
from liger_kernel.transformers import apply_liger_kernel_to_llama
from transformers import LlamaConfig, LlamaForCausalLM

CONFIG = LlamaConfig(
    vocab_size=1000,
    hidden_size=128,
    intermediate_size=344,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
)


def losses():
    """Before the step and after it."""
    torch.manual_seed(0)
    model = LlamaForCausalLM(CONFIG).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    tokens = torch.randint(CONFIG.vocab_size, (2, 50), device="cuda")
    before = model(tokens, labels=tokens).loss
    before.backward()
    optimizer.step()
    return torch.stack([before, model(tokens, labels=tokens).loss]).detach()


plain = losses()
apply_liger_kernel_to_llama()
fused = losses()
print(f"losses: {plain.tolist()}; with Liger's kernels: {fused.tolist()}")
torch.testing.assert_close(fused, plain)
